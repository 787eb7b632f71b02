"""Naming the rows of the events whose time is far from all the others."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice

import numpy as np

from tiercel.formats.raw import RawBatch
from tiercel.formats.tables.event_columns import TIME, event_columns
from tiercel.formats.tables.source import Source
from tiercel.job.periods import moment_text
from tiercel.job.schema import Job
from tiercel.values.arrow import as_mask
from tiercel.values.parsing import parse
from tiercel.values.time_outliers import TimeRange, events_by_hour, usual_range

_ROWS_NAMED = 3
_SAMPLE_ROWS = 200_000


def outlier_note(job: Job, paths: Iterable[str], usual: TimeRange, count: int) -> str:
    """Says that `count` events of these files are set aside. The files are read again, up to the first few of those."""
    rows = (
        f"{place(row)} ({moment_text(times[row])})"
        for path in paths
        for times, valid, place in _times(job, path)
        for row in np.flatnonzero(usual.lacks(times) & valid).tolist()
    )
    named = "; ".join(islice(rows, min(count, _ROWS_NAMED))) + "; and more" * (count > _ROWS_NAMED)
    return (
        f"{count:,} event{' is' if count == 1 else 's are'} set aside for a time far from the others, which run from "
        f"{moment_text(usual.first)[:10]} to {moment_text(usual.last)[:10]}: {named}. "
        "Correct such times or, if they are right, set `outliers: keep` under `events.time`."
    )


def note_on_first_rows(job: Job, paths: list[str]) -> str | None:
    """The `outlier_note` for the first rows of the events, if they need one."""
    sample = [np.zeros(0, np.int64)]
    for path in paths if job.events.drops_time_outliers else ():
        rows = 0
        for times, valid, _ in _times(job, path):
            sample.append(times[valid])
            if (rows := rows + len(times)) >= _SAMPLE_ROWS:
                break
    if not len(times := np.concatenate(sample)):
        return None
    usual = usual_range(events_by_hour(times))
    return outlier_note(job, paths, usual, count) if (count := int(usual.lacks(times).sum())) else None


def _times(job: Job, path: str) -> Iterator[tuple[np.ndarray, np.ndarray, Callable[[int], str]]]:
    """For each batch of rows: their times, which have one, and what tells a row's file and line."""
    columns = {name: column for name, column in event_columns(job).items() if column.kind in ("time", "position")}
    source = Source(path, job.events, [column.name for column in columns.values()])
    stored, rule = source.match(columns), source.time_rule(TIME, columns)
    for file in source.files:
        for batch in source.file_batches(file, columns, stored[file.path]) if TIME in stored[file.path] else ():

            def place(row: int, name: str = file.name, batch: RawBatch = batch) -> str:
                return f"{name}, {source.reader.ROW_WORD} {batch.numbers[row]:,}"

            times = parse(batch.columns[TIME], columns[TIME], file.name, rule).values
            yield times.fill_null(0).to_numpy(), as_mask(times.is_valid()), place
