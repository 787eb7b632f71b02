"""The job file that a search ends with."""

import json
from collections.abc import Iterator
from pathlib import Path

from tiercel.errors import InputError
from tiercel.job.document import Document, as_yaml
from tiercel.job.model_specs import spec_of
from tiercel.job.paths import move_paths
from tiercel.job.redaction import without_credentials
from tiercel.job.schema import Job
from tiercel.recommend.files.outputs import staged
from tiercel.store.run_folder import RunFolder
from tiercel.tune.search import figures_text
from tiercel.tune.trials import Trial, best_trial


def check_output(output: Path, job_file: Path, run: RunFolder) -> None:
    """Refuse, before any training, a place that cannot or must not be written."""
    if output.suffix.lower() not in (".yaml", ".yml") or output.is_dir():
        raise InputError(f"Cannot write to {output}. Name a file that ends in .yaml.")
    if output.resolve() == job_file.resolve():
        raise InputError(f"{output} is the job that is being tuned, which would be lost. Choose another --output.")
    for folder in run.replaced_folders:
        if output.resolve().is_relative_to(folder.resolve()):
            raise InputError(f"{output} is inside {folder}, which a run replaces. Choose another --output.")
    if not (nearest := next(folder for folder in output.absolute().parents if folder.exists())).is_dir():
        raise InputError(f"Cannot write to {output}: {nearest} is not a folder. Choose another --output.")


def write_best_job(document: Document, trials: list[Trial], output: Path) -> None:
    """The `document` with the best trial's settings, and with paths that lead from the folder of `output`."""
    best = best_trial(trials)
    for key, value in best.settings.items():
        document.override(f"{key}={json.dumps(value)}")
    move_paths(document.values, document.path.absolute().parent, output.absolute().parent)
    heading = (
        f"# The best of {len(trials)} trials of `tiercel tune`: {figures_text(best)}.\n"
        f"# Before tuning: {figures_text(trials[0])}.\n"
    )
    with staged(output) as staging:
        staging.write_text(heading + as_yaml(without_credentials(document.values)), encoding="utf-8")


def modules_left_behind(job: Job, job_file: Path, output: Path) -> Iterator[Path]:
    """Users' models that are found beside the job file, and would not be found beside `output`."""
    folder = job_file.resolve().parent
    for section in (job.retrieval, job.ranking):
        if section and spec_of(section.model).network is None and folder != output.resolve().parent:
            top = section.model.partition(":")[0].partition(".")[0]
            yield from (path for path in (folder / f"{top}.py", folder / top) if path.exists())
