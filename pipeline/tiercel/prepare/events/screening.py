"""The first pass: which events are usable, with their times and labels, and which ids occur."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tiercel.encoding.counting import Counts
from tiercel.encoding.keys import hash_ids
from tiercel.encoding.list_columns import whole
from tiercel.encoding.numeric import as_floats
from tiercel.formats.tables.conditions import are_blank
from tiercel.formats.tables.event_columns import (
    KIND,
    SAMPLE_WEIGHT,
    SESSION,
    TIME,
    are_labelled,
    condition_reason,
    event_columns,
    features_in_events,
    label_values,
    row_tests,
)
from tiercel.formats.tables.event_weights import are_targets, event_weights
from tiercel.formats.tables.lookups import lookup_columns
from tiercel.job.features import id_features
from tiercel.job.redaction import redact
from tiercel.job.schema import Job, Label, SplitPaths
from tiercel.prepare.events.event_index import DROPPED, Chunk, Columns, EventIndex
from tiercel.prepare.events.reading import EventPiece
from tiercel.store.processed import SPLITS


@dataclass(frozen=True)
class _Found:
    dropped: Counter[str]  # by reason
    blanks: Counter[str]  # those of them that had no value
    unlabelled: Counter[str]  # by label
    values: dict[str, Counts]

    @classmethod
    def merge(cls, parts: list["_Found"]) -> "_Found":
        if len(parts) == 1:
            return parts[0]
        values = {name: Counts.merge([part.values[name] for part in parts]) for name in parts[0].values}
        counters = ((part.dropped, part.blanks, part.unlabelled) for part in parts)
        dropped, blanks, unlabelled = (sum(own, Counter[str]()) for own in zip(*counters, strict=True))
        return cls(dropped, blanks, unlabelled, values)


def source_of(path: str | SplitPaths, split: str) -> str:
    """The file that a split's events come from."""
    return redact(getattr(path, split) if isinstance(path, SplitPaths) else path)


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


def screen(
    job: Job, pieces: list[EventPiece], index: EventIndex
) -> tuple[Counter[str], Counter[str], Counter[str], dict[str, pa.Array]]:
    """Start the event index. Returns the dropped rows by reason, the blank ones, and each label's nulls.

    Last come some columns' distinct values: the ids under `users` and `items`, and those of each of `named_values`.
    """
    later = {feature.name for feature in features_in_events(job)} | set(lookup_columns(job, "events"))
    names = [name for name in event_columns(job) if name not in later]

    def screen_chunk(chunk: Chunk) -> tuple[Columns, _Found]:
        columns, found = zip(*(_screen_piece(job, names, piece) for piece in pieces[chunk.pieces]), strict=True)
        return {name: np.concatenate([own[name] for own in columns]) for name in columns[0]}, _Found.merge(list(found))

    found = index.update_and_fold("Checking rows", screen_chunk, _Found.merge)
    return found.dropped, found.blanks, found.unlabelled, {name: counts.texts for name, counts in found.values.items()}


def _screen_piece(job: Job, names: list[str], piece: EventPiece) -> tuple[Columns, _Found]:
    table = piece.read(names)
    columns = {name: whole(table[name]) for name in names}
    kept = np.ones(len(table), bool)
    dropped, blanks = Counter[str](), Counter[str]()
    tested = {condition_reason(test): position for position, test in enumerate(job.events.where)}
    for reason, passed in row_tests(job, columns):
        dropped[reason] += int(np.count_nonzero(failed := kept & ~passed))
        blanks[reason] += int(
            np.count_nonzero(failed & are_blank(tested[reason], columns) if reason in tested else failed)
        )
        kept &= passed
    indexed = {"split": np.where(kept, np.int8(piece.split), np.int8(DROPPED))}
    known = {label.output: are_labelled(label, columns[label.output]) for label in job.events.label}
    for name, label in binary_labels(job.events.label).items():
        indexed[name] = label_values(label, columns[label.output]) == 1
        indexed[name.replace("label", "known")] = known[label.output]
    if SAMPLE_WEIGHT in columns:
        indexed["sample_weight"] = np.where(kept, as_floats(columns[SAMPLE_WEIGHT]), 0)
    if job.events.time:
        indexed["time"] = columns[TIME].fill_null(0).to_numpy()
    if job.events.is_weighted:
        passed_rows, source = table.filter(pa.array(kept)), source_of(job.events.location, SPLITS[piece.split])
        indexed |= {"weight": np.zeros(len(kept), np.float32), "target": np.zeros(len(kept), bool)}
        indexed["weight"][kept] = event_weights(job, passed_rows, source)
        indexed["target"][kept] = are_targets(job, passed_rows, source)
    if job.events.session:
        indexed["session"] = hash_ids(columns[SESSION])
    counted = {name: f.name for name, f in id_features(job).items()} | {name: name[1:] for name in named_values(job)}
    values = {name: Counts.of(columns[column].filter(pa.array(kept))) for name, column in counted.items()}
    unlabelled = Counter({name: int((kept & ~own).sum()) for name, own in known.items()})
    return indexed, _Found(+dropped, +blanks, +unlabelled, values)
