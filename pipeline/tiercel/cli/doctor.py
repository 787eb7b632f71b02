"""`tiercel doctor`."""

import typer

from tiercel.cli.light_install import is_light_install
from tiercel.errors import TiercelError


def doctor() -> None:
    """Check the installation and the machine, and say how to mend each problem."""
    from tiercel.doctor.machine import GPU_MODULES, check_machine
    from tiercel.doctor.probing import probe_modules
    from tiercel.doctor.software import MODULES, SERVING, check_serving, check_software
    from tiercel.progress import say

    say("Importing each package, which takes some seconds...")
    if is_light_install():
        findings = list(check_serving(probe_modules(list(SERVING.values()))))
    else:
        probes = probe_modules([*MODULES, *GPU_MODULES])
        findings = [*check_software(probes), *check_machine(probes)]
    typer.echo("\n".join(map(str, findings)))
    if broken := [finding.subject for finding in findings if finding.status == "problem"]:
        raise TiercelError(f"Tiercel cannot run until these are mended: {', '.join(broken)}.")
