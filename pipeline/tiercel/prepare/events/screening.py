"""The first pass: which events are usable, with their times and labels, and which ids occur."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from tiercel.encoding.counting import Counts
from tiercel.encoding.list_columns import whole
from tiercel.formats.tables.event_columns import (
    TIME,
    event_columns,
    features_in_events,
    id_features,
    label_values,
    row_tests,
)
from tiercel.job.schema import Job, Label
from tiercel.ops.fitting import merge_tree
from tiercel.prepare.events.event_index import DROPPED, EventIndex
from tiercel.prepare.events.reading import EventPiece
from tiercel.prepare.executors.scheduling import Threads, tasks_of


@dataclass(frozen=True)
class _Drops:
    reasons: Counter[str]

    @classmethod
    def merge(cls, parts: Sequence["_Drops"]) -> "_Drops":
        return cls(sum((part.reasons for part in parts), Counter()))


def binary_labels(labels: list[Label]) -> dict[str, Label]:
    """By their column in the event index. The first says which events are positive."""
    binary = [label for label in labels if label.kind == "binary"]
    return {f"label {number}": label for number, label in enumerate(binary)}


def screen(job: Job, pieces: list[EventPiece], index: EventIndex) -> tuple[Counter[str], dict[str, pa.Array]]:
    """Start the event index. Returns the rows dropped, by reason, and the distinct ids of `users` and `items`."""
    for name in ["split", *binary_labels(job.events.label), *(["time"] if job.events.time else [])]:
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
    ids = {name: Counts.of(columns[f.name].filter(pa.array(kept))) for name, f in id_features(job).items()}
    return {"dropped": _Drops(+dropped), **ids}
