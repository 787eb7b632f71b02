"""The events of a file that a bundle has not met yet."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from tiercel.bundle.contents import Bundle
from tiercel.bundle.update_state import UpdateState
from tiercel.encoding.list_columns import whole
from tiercel.errors import InputError
from tiercel.evaluate.event_digests import combine, hash_ids
from tiercel.formats.tables.attributes import attribute_columns
from tiercel.formats.tables.entities import plain_table
from tiercel.formats.tables.event_columns import KIND, SESSION, TIME, event_columns, row_tests
from tiercel.formats.tables.event_weights import are_targets, event_weights
from tiercel.formats.tables.opening import open_table
from tiercel.job.redaction import redact
from tiercel.job.schema import Job
from tiercel.recommend.files.inputs import warn
from tiercel.recommend.id_spellings import spelling_warnings
from tiercel.store.processed import TITLE
from tiercel.values.columns import Column
from tiercel.values.parsing import PLAIN_TYPES

MOST_EVENTS = 20_000_000  # They are held in memory.


@dataclass(frozen=True)
class NewEvents:
    """In order of time. `rows` has the job's typed columns, as `event_columns` names them."""

    rows: pa.Table
    weights: np.ndarray  # on the scale of the bundle's timelines
    targets: np.ndarray
    digests: np.ndarray
    dropped: dict[str, int]  # by reason

    def __len__(self) -> int:
        return len(self.rows)


def read_new_events(bundle: Bundle, state: UpdateState, path: str | None, scratch: Path) -> NewEvents:
    """The job's conditions apply, but not `min_events`: a user's first events are what an update is for."""
    job, dropped = bundle.job, Counter[str]()
    rows = _read(job, path, scratch, dropped)
    for text in spelling_warnings(bundle, rows, redact(path or "")):
        warn(text)
    if job.events.time:
        rows = rows.take(np.argsort(rows[TIME].to_numpy(), kind="stable"))
    digests = _digests(bundle, rows)
    users, items = (bundle.entities[own].nums_of(whole(rows[bundle.ids[own].name])) for own in ("users", "items"))
    is_seen = _are_seen(bundle, users, items)
    was_trained = is_seen if state.trained_until is None else is_seen & (rows[TIME].to_numpy() <= state.trained_until)
    kept = ~(was_trained | np.isin(digests, state.applied))
    dropped["already in the bundle"] = int((~kept).sum())
    if job.events.drop_repeats:
        pairs = combine([hash_ids(whole(rows[feature.name])) for feature in bundle.ids.values()])
        is_first = np.isin(np.arange(len(rows)), np.unique(pairs, return_index=True)[1]) & ~is_seen
        dropped["repeat of an earlier event"] = int((kept & ~is_first).sum())
        kept &= is_first
    rows, source = rows.filter(pa.array(kept, pa.bool_())), path or ""
    weights = event_weights(job, rows, source) / np.float32(state.weight_scale)
    return NewEvents(rows, weights, are_targets(job, rows, source), digests[kept], dict(+dropped))


def _read(job: Job, path: str | None, scratch: Path, dropped: Counter[str]) -> pa.Table:
    columns = event_columns(job)
    if job.items and not job.items.path:
        columns |= attribute_columns(job) | ({TITLE: Column(job.items.title, "text")} if job.items.title else {})
    parts = [pa.table({name: pa.nulls(0, PLAIN_TYPES[column.kind]) for name, column in columns.items()})]
    if path is None:
        return parts[0]
    # The file's own name says what format it has, which need not be that of the job's files.
    table = open_table(path, columns, job.events.model_copy(update={"format": None, "sheet": None}), scratch)
    if table.rows > MOST_EVENTS:
        raise InputError(f"{redact(path)} has {table.rows:,} rows; an update takes {MOST_EVENTS:,}. Train on them.")
    dropped["malformed row"] = table.bad_rows
    for rows in table.batches():
        kept = np.ones(len(rows), bool)
        for reason, passed in row_tests(job, {name: whole(rows[name]) for name in columns}):
            dropped[reason] += int((kept & ~passed).sum())
            kept &= passed
        parts.append(plain_table(rows.filter(pa.array(kept)), columns))
    return pa.concat_tables(parts)


def _digests(bundle: Bundle, rows: pa.Table) -> np.ndarray:
    """Rows that are alike are told apart by their count, so a file that has grown adds only its new ones."""
    names = [
        *(feature.name for feature in bundle.ids.values()),
        *filter(rows.column_names.__contains__, (KIND, SESSION)),
    ]
    hashes = [hash_ids(whole(rows[name])) for name in names]
    digests = combine([*hashes, rows[TIME].to_numpy()] if bundle.job.events.time else hashes)
    order = digests.argsort(kind="stable")
    earlier_alike = np.empty(len(order), np.int64)
    earlier_alike[order] = np.arange(len(order)) - digests[order].searchsorted(digests[order])
    return combine([digests, earlier_alike])


def _are_seen(bundle: Bundle, users: np.ndarray, items: np.ndarray) -> np.ndarray:
    known = np.unique(users[users >= 0]).astype(np.int64)
    rows, seen = bundle.entities["users"].seen(known)
    return np.isin(users.astype(np.int64) << 32 | items, known[rows] << 32 | seen) & (users >= 0) & (items >= 0)
