"""The first pass: which events are usable, with their times and labels, and which ids occur."""

from collections import Counter
from dataclasses import dataclass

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
from tiercel.prepare.events.event_index import DROPPED, Chunk, Columns, EventIndex
from tiercel.prepare.events.reading import EventPiece
from tiercel.store.processed import SPLITS


@dataclass(frozen=True)
class _Found:
    dropped: Counter[str]  # by reason
    values: dict[str, Counts]

    @classmethod
    def merge(cls, parts: list["_Found"]) -> "_Found":
        if len(parts) == 1:
            return parts[0]
        values = {name: Counts.merge([part.values[name] for part in parts]) for name in parts[0].values}
        return cls(sum((part.dropped for part in parts), Counter()), values)


def source_of(path: str | SplitPaths, split: str) -> str:
    """The file that a split's events come from."""
    return getattr(path, split) if isinstance(path, SplitPaths) else path


def binary_labels(labels: list[Label]) -> dict[str, Label]:
    """By their column in the event index. The first says which events are positive."""
    binary = [label for label in labels if label.kind == "binary"]
    return {f"label {number}": label for number, label in enumerate(binary)}


def named_values(job: Job) -> dict[str, tuple[str, list[str]]]:
    """For each column that the job names some values of, by a name of its own: its raw name, and those values."""
    found = {f"\0{a.output}": (a.column, [str(value) for value in a.one_of]) for a in job.events.label if a.one_of}
    if types := job.events.type:
        found[f"\0{KIND}"] = types.column, types.targets or []
    return found


def screen(job: Job, pieces: list[EventPiece], index: EventIndex) -> tuple[Counter[str], dict[str, pa.Array]]:
    """Start the event index. Returns the rows dropped, by reason, and some columns' distinct values.

    Those are the ids under `users` and `items`, and the values of each of `named_values`.
    """
    features = {feature.name for feature in features_in_events(job)}
    names = [name for name in event_columns(job) if name not in features]

    def screen_chunk(chunk: Chunk) -> tuple[Columns, _Found]:
        columns, found = zip(*(_screen_piece(job, names, piece) for piece in pieces[chunk.pieces]), strict=True)
        return {name: np.concatenate([own[name] for own in columns]) for name in columns[0]}, _Found.merge(list(found))

    found = index.update_and_fold("Checking rows", screen_chunk, _Found.merge)
    return found.dropped, {name: counts.texts for name, counts in found.values.items()}


def _screen_piece(job: Job, names: list[str], piece: EventPiece) -> tuple[Columns, _Found]:
    table = piece.read(names)
    columns = {name: whole(table[name]) for name in names}
    kept = np.ones(len(table), bool)
    dropped: Counter[str] = Counter()
    for reason, passed in row_tests(job, columns):
        dropped[reason] += int(np.count_nonzero(kept & ~passed))
        kept &= passed
    indexed = {"split": np.where(kept, np.int8(piece.split), np.int8(DROPPED))}
    for name, label in binary_labels(job.events.label).items():
        indexed[name] = label_values(label, columns[label.output]) == 1
    if job.events.time:
        indexed["time"] = columns[TIME].fill_null(0).to_numpy()
    if job.events.is_weighted:
        passed_rows, source = table.filter(pa.array(kept)), source_of(job.events.path, SPLITS[piece.split])
        indexed |= {"weight": np.zeros(len(kept), np.float32), "target": np.zeros(len(kept), bool)}
        indexed["weight"][kept] = event_weights(job, passed_rows, source)
        indexed["target"][kept] = are_targets(job, passed_rows, source)
    if job.events.session:
        indexed["session"] = hash_ids(columns[SESSION])
    counted = {name: f.name for name, f in id_features(job).items()} | {name: name[1:] for name in named_values(job)}
    values = {name: Counts.of(columns[column].filter(pa.array(kept))) for name, column in counted.items()}
    return indexed, _Found(+dropped, values)
