"""How the commands that judge hand over their results."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any


def report(lines: Iterable[str], results: dict[str, Any], output: Path | None) -> None:
    """Print the lines and then the results' warnings, and write the results as JSON if there is an `output`."""
    from tiercel.recommend.files.inputs import warn
    from tiercel.recommend.files.outputs import staged

    print(*lines, sep="\n", flush=True)
    for text in results["warnings"]:
        warn(text)
    if output is not None:
        with staged(output) as staging:
            staging.write_text(json.dumps(results, indent=1) + "\n")
