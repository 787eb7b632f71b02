"""`tiercel check`."""

from typing import TYPE_CHECKING

import typer

from tiercel.cli.columns import aligned
from tiercel.cli.options import JobFile, Overrides, RunDir, open_job
from tiercel.job.model_specs import spec_of

if TYPE_CHECKING:
    from tiercel.job.features import Feature
    from tiercel.job.schema import Job


def check(job_file: JobFile, run_dir: RunDir = None, overrides: Overrides = None) -> None:
    """Validate a job against its files, and show which model uses which feature."""
    job, _ = open_job(job_file, run_dir, overrides)

    from tiercel.formats.sql.results import query_results

    with query_results(first_rows_only=True):
        _show(job)


def _show(job: "Job") -> None:
    from tiercel.features.registry import model_inputs
    from tiercel.formats.tables.fingerprint import paths_of
    from tiercel.formats.tables.headers import check_headers
    from tiercel.formats.tables.locating import with_columns_located
    from tiercel.formats.tables.outlier_rows import note_on_first_rows

    job = with_columns_located(job)
    files = [
        (
            owner,
            "query" if source.bad_rows else source.options.format or source.format,
            f"{len(source.files):,} file{'s' * (len(source.files) > 1)}",
            source.name,
        )
        for owner, source in check_headers(job)
    ]
    features = [(f.name, f.source or f.table, _kind(f), ", ".join(_readers(job, f))) for f in model_inputs(job)]
    features += [
        (label.output, "events", f"{label.kind} label", _label_use(job, label.output)) for label in job.events.label
    ]
    typer.echo(aligned([("Table", "Format", "Files", "Path"), *files]) + "\n")
    typer.echo(aligned([("Column", "Table", "Kind", "Used by"), *features]) + "\n")
    if note := note_on_first_rows(job, paths_of(job.events)):
        typer.echo(f"warning: {note}", err=True)
    typer.echo(f"The job is valid. Its events are split {_split(job)}.")


def _kind(feature: "Feature") -> str:
    kind = "text" if feature.text else feature.kind if feature.role in ("feature", "joined") else feature.role
    return kind if feature.vocabulary in (None, feature.name) else f"{kind}, shares {feature.vocabulary}"


def _readers(job: "Job", feature: "Feature") -> list[str]:
    readers = []
    if job.retrieval and feature.table != "events" and feature.role != "streak":
        readers.append(f"retrieval ({'user' if feature.table == 'users' else 'item'} tower)")
    return [*readers, "ranking"] if job.ranking else readers


def _label_use(job: "Job", output: str) -> str:
    uses = []
    if job.retrieval and job.liking_label and job.liking_label.output == output:
        is_target = spec_of(job.retrieval.model).predicts_labels
        uses.append("retrieval (target)" if is_target else "retrieval (picks the positive events)")
    return ", ".join([*uses, "ranking (target)"] if job.ranking else uses) or "nothing"


def _split(job: "Job") -> str:
    from tiercel.job.periods import size_text

    if job.split_by == "given":
        return "already"
    return f"by {job.split_by}, with {size_text(job.split.valid)} to validate and {size_text(job.split.test)} to test"
