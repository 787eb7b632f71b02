"""Writing all that depends on which rows train: once for the splits, and once more under `refit`."""

import logging
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from tiercel.bundle.contents import Bundle
from tiercel.job.redaction import redact
from tiercel.job.schema import Job
from tiercel.prepare.events.by_user import ByUser
from tiercel.prepare.events.event_index import TRAIN
from tiercel.prepare.events.rows import EventRows
from tiercel.prepare.events.selection import select_events
from tiercel.prepare.executors import gpu
from tiercel.prepare.executors.scheduling import open_scheduler
from tiercel.prepare.histories.baskets import write_baskets
from tiercel.prepare.histories.user_tables import write_users
from tiercel.prepare.parts.catalogue import write_attributes, write_items
from tiercel.prepare.parts.digests import write_digests
from tiercel.prepare.parts.splits import write_splits
from tiercel.prepare.workflow.fitted import Fitted, fit_features
from tiercel.prepare.workflow.graph import raw_columns
from tiercel.prepare.workflow.health import describe_columns, look_alike_warnings
from tiercel.store.manifest import fast_checksums
from tiercel.store.processed import Processed
from tiercel.store.publishing import flushing

Fit = Callable[[EventRows], Fitted]


def write_processed(
    job: Job, output: Path, address: str | None, on_gpu: bool, earlier: Bundle | None = None
) -> dict[str, Any]:
    """Write all of `processed/` but its manifest, and return that one's details. `address` is a Dask scheduler's."""
    fit: Fit = gpu.fit if on_gpu and job.events.format != "merlin" else fit_features
    # Inside the unpublished folder, scratch files go with it after a failure or a kill.
    scratch = output / "scratch"
    scratch.mkdir()
    with open_scheduler(address) as scheduler, _errors_reported_once():
        scheduler.check_shared(scratch)
        rows, by_user, report = select_events(job, output, scratch, scheduler, earlier)
        view = Processed(output)
        details = _write_view(rows, by_user, fit, view, scratch)
        with flushing(output.glob("*/part-*.parquet")):
            write_digests(rows, output)
            if job.retrieval and job.events.session and by_user:
                write_baskets(rows.index, by_user, view.baskets, job.seed)
            if job.refit:
                rows.index.update("Joining the splits", lambda chunk: {"split": chunk["split"].clip(max=TRAIN)})
                _write_view(rows, by_user, fit, view.refit, scratch)
            shutil.rmtree(scratch)
            details["checksums"] = fast_checksums(output, partial(scheduler.map, "Taking checksums"))
    details["warnings"] = report.warnings + details["warnings"]
    return {**vars(report), **details, "notes": [redact(note) for note in report.notes]}


def _write_view(rows: EventRows, by_user: ByUser | None, fit: Fit, view: Processed, scratch: Path) -> dict[str, Any]:
    fitted = fit(rows)
    fitted.save(view, raw_columns(rows.job))
    warnings = look_alike_warnings(rows.features, fitted.encoder)
    if rows.job.items:
        write_items(rows, fitted.encoder, view, scratch)
        warnings += write_attributes(rows, view.attributes)
    truncated = write_users(rows, by_user, fitted.encoder, view) if by_user else {}
    parts, counts = write_splits(rows, fitted, view, scratch)
    counts.update({(name, "truncated"): count for name, count in truncated.items()})
    columns = describe_columns(rows.features, fitted.encoder, counts)
    return {"parts": parts, "columns": columns, "warnings": warnings}


@contextmanager
def _errors_reported_once() -> Iterator[None]:
    """Merlin logs a traceback for every error that an operator raises, and then raises it."""
    logger = logging.getLogger("merlin")
    was, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = was
