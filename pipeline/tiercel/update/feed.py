"""Reading a file of events for an update, under the job's own conditions."""

from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa

from tiercel.advance.new_events import time_span
from tiercel.bundle.contents import Bundle
from tiercel.encoding.list_columns import whole
from tiercel.errors import InputError
from tiercel.formats.tables.attributes import attribute_columns
from tiercel.formats.tables.entities import plain_table
from tiercel.formats.tables.event_columns import TIME, event_columns, row_tests
from tiercel.formats.tables.opening import open_table
from tiercel.formats.tables.outlier_rows import outlier_note
from tiercel.job.redaction import redact
from tiercel.job.schema import Job
from tiercel.recommend.files.feed_check import check_feed
from tiercel.recommend.files.inputs import for_any_format, warn
from tiercel.recommend.id_spellings import spelling_warnings
from tiercel.store.processed import TITLE
from tiercel.values import time_outliers
from tiercel.values.columns import Column
from tiercel.values.parsing import PLAIN_TYPES

MOST_EVENTS = 20_000_000  # They are held in memory.


def read_feed(
    bundle: Bundle, path: str | None, new_items: pa.Array | None, trusted: bool, scratch: Path
) -> tuple[pa.Table, Counter[str]]:
    """The usable rows in order of time, typed and named as by `event_columns`, and the others' counts by reason.

    Unless `trusted`, a file that looks broken is refused. `new_items` are ids that come with it.
    """
    job = bundle.job.model_copy(update={"events": for_any_format(bundle.job.events)})
    columns = event_columns(job)
    if job.items and not job.items.has_table:
        columns |= attribute_columns(job) | ({TITLE: Column(job.items.title, "text")} if job.items.title else {})
    rows = pa.table({name: pa.nulls(0, PLAIN_TYPES[column.kind]) for name, column in columns.items()})
    if path is None:
        return rows, Counter()
    table = open_table(path, columns, job.events, scratch)
    if table.rows > MOST_EVENTS:
        raise InputError(f"{redact(path)} has {table.rows:,} rows; an update takes {MOST_EVENTS:,}. Train on them.")
    dropped, kept = Counter({"malformed row": table.bad_rows}), [np.ones(0, bool)]
    for batch in table.batches():
        kept.append(np.ones(len(batch), bool))
        for reason, passed in row_tests(job, {name: whole(batch[name]) for name in columns}):
            dropped[reason] += int((kept[-1] & ~passed).sum())
            kept[-1] &= passed
        rows = pa.concat_tables([rows, plain_table(batch, columns)])
    usable = np.concatenate(kept)
    are_outliers = _are_outliers(bundle, job, path, rows, usable)
    dropped[time_outliers.REASON] = int(are_outliers.sum())
    if not trusted:
        check_feed(bundle, rows.filter(pa.array(~are_outliers)), redact(path), new_items=new_items)
    rows = rows.filter(pa.array(usable & ~are_outliers))
    for text in spelling_warnings(bundle, rows, redact(path)):
        warn(text)
    return rows.take(np.argsort(rows[TIME].to_numpy(), kind="stable")) if job.events.time else rows, dropped


def _are_outliers(bundle: Bundle, job: Job, path: str, rows: pa.Table, usable: np.ndarray) -> np.ndarray:
    """[rows]. Where the whole file lies far off, none of its rows is isolated, and it is judged as a whole."""
    known = time_span(bundle)
    if not job.events.drops_time_outliers or not usable.any() or known is None:
        return np.zeros(len(rows), bool)
    times = whole(rows[TIME]).fill_null(0).to_numpy()
    usual = time_outliers.usual_range(time_outliers.events_by_hour(times[usable]), known)
    are_outliers = usual.lacks(times) & usable
    if (are_outliers == usable).all():
        return np.zeros(len(rows), bool)
    if are_outliers.any():
        warn(outlier_note(job, [path], usual, int(are_outliers.sum())))
    return are_outliers
