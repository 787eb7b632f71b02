"""`tiercel tune`."""

import shlex
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from tiercel.cli.light_install import require_training_packages
from tiercel.cli.options import Device, DeviceOption, JobFile, Overrides, RunDir, open_job
from tiercel.cli.train import preprocess_for_training
from tiercel.errors import InputError


def tune(
    job_file: JobFile,
    trials: Annotated[int, typer.Option(min=1, metavar="N", help="How many trials the search has in all.")] = 20,
    output: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The job file to write.", show_default="in the run folder")
    ] = None,
    run_dir: RunDir = None,
    overrides: Overrides = None,
    device: DeviceOption = Device.auto,
) -> None:
    """Search settings on validation rows, and write the best as a job file. Resumes if interrupted."""
    job, folder = open_job(job_file, run_dir, overrides)
    require_training_packages()
    if not find_spec("optuna"):
        raise InputError('Tuning needs an extra. Run `pip install ".[tune]"` in the checkout, or `make setup`.')
    from tiercel.job.document import read_document
    from tiercel.progress import say
    from tiercel.tune.best_job import check_output, modules_left_behind, write_best_job
    from tiercel.tune.search import Search, figures_text, settings_text
    from tiercel.tune.trials import best_trial

    if output is not None:
        check_output(output, job_file, folder)
    document = read_document(job_file)
    for assignment in overrides or ():
        document.override(assignment)
    preprocess_for_training(job, job_file, folder, overrides, device)
    with folder.lock():
        search = Search(job, job_file, overrides or [], folder, device.value)
        search.run(trials)
        output = output or search.folder / "best.yaml"
        write_best_job(document, search.trials, output)
    best = best_trial(search.trials)
    if failed := sum(trial.state == "failed" for trial in search.trials):
        say(f"warning: {failed} of {len(search.trials)} trials failed.")
    for module in modules_left_behind(job, job_file, output):
        say(f"warning: {output} needs {module}. Copy it beside that file, or run it from {module.parent}.")
    print(f"The job as it is: {figures_text(search.trials[0])}")
    print(f"The best, trial {search.trials.index(best) + 1} of {len(search.trials)}: {figures_text(best)}")
    print(f"  {settings_text(best.settings) or 'No trial did better.'}")
    print(f"Train and test it with: {shlex.join(['tiercel', 'run', str(output), '--run-dir', str(folder.root)])}")
