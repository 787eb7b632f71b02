"""The first pass: which events are usable, with their times and labels, and which ids occur."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from tiercel.encoding.counting import Counts
from tiercel.encoding.list_columns import whole
from tiercel.evaluate.event_digests import hash_ids
from tiercel.formats.tables.event_columns import (
    KIND,
    SESSION,
    TIME,
    event_columns,
    features_in_events,
    id_features,
    label_values,
    row_tests,
)
from tiercel.formats.tables.event_weights import are_targets, event_weights
from tiercel.job.schema import Job, Label, SplitPaths
from tiercel.ops.fitting import merge_tree
from tiercel.prepare.events.event_index import DROPPED, EventIndex
from tiercel.prepare.events.reading import EventPiece
from tiercel.prepare.executors.scheduling import Threads, tasks_of
from tiercel.store.processed import SPLITS


@dataclass(frozen=True)
class _Drops:
    reasons: Counter[str]

    @classmethod
    def merge(cls, parts: Sequence["_Drops"]) -> "_Drops":
        return cls(sum((part.reasons for part in parts), Counter()))


def source_of(path: str | SplitPaths, split: str) -> str:
    """The file that a split's events come from."""
    return getattr(path, split) if isinstance(path, SplitPaths) else path


def binary_labels(labels: list[Label]) -> dict[str, Label]:
    """By their column in the event index. The first says which events are positive."""
    binary = [label for label in labels if label.kind == "binary"]
    return {f"label {number}": label for number, label in enumerate(binary)}


def kind_columns(job: Job) -> dict[str, tuple[str, list[str]]]:
    """For each column that the job names some values of, by a name of its own: its raw name, and those values."""
    found = {f"\0{a.output}": (a.column, [str(kind) for kind in a.one_of]) for a in job.events.label if a.one_of}
    if kinds := job.events.type:
        found[f"\0{KIND}"] = kinds.column, kinds.targets or []
    return found


def screen(job: Job, pieces: list[EventPiece], index: EventIndex) -> tuple[Counter[str], dict[str, pa.Array]]:
    """Start the event index. Returns the rows dropped, by reason, and some columns' distinct values.

    Those are the ids under `users` and `items`, and the values of each of `kind_columns`.
    """
    events = job.events
    needed = {
        "time": events.time,
        "weight": events.is_weighted,
        "target": events.is_weighted,
        "session": events.session,
    }
    for name in ["split", *binary_labels(events.label), *filter(needed.get, needed)]:
        index.create(name)
    features = {feature.name for feature in features_in_events(job)}
    names = [name for name in event_columns(job) if name not in features]
    tasks = tasks_of(partial(_screen_piece, job, index, names), pieces)
    found = Threads().compute("Checking rows", merge_tree(tasks), tasks, [piece.source.rows for piece in pieces])
    return found.pop("dropped").reasons, {table: counts.texts for table, counts in found.items()}


def _screen_piece(job: Job, index: EventIndex, names: list[str], piece: EventPiece) -> dict[str, Counts | _Drops]:
    table = piece.read(names)
    columns = {name: whole(table[name]) for name in names}
    kept = np.ones(len(table), bool)
    dropped: Counter[str] = Counter()
    for reason, passed in row_tests(job, columns):
        dropped[reason] += int(np.count_nonzero(kept & ~passed))
        kept &= passed
    index["split"][piece.rows] = np.where(kept, piece.split, DROPPED)
    for name, label in binary_labels(job.events.label).items():
        index[name][piece.rows] = label_values(label, columns[label.output]) == 1
    if job.events.time:
        index["time"][piece.rows] = columns[TIME].fill_null(0).to_numpy()
    if job.events.is_weighted:
        passed_rows, rows = table.filter(pa.array(kept)), piece.rows.start + np.flatnonzero(kept)
        source = source_of(job.events.path, SPLITS[piece.split])
        index["weight"][rows] = event_weights(job, passed_rows, source)
        index["target"][rows] = are_targets(job, passed_rows, source)
    if job.events.session:
        index["session"][piece.rows] = hash_ids(columns[SESSION])
    counted = {name: f.name for name, f in id_features(job).items()} | {name: name[1:] for name in kind_columns(job)}
    ids = {name: Counts.of(columns[column].filter(pa.array(kept))) for name, column in counted.items()}
    return {"dropped": _Drops(+dropped), **ids}
