"""The first pass: which events are usable, with their times and labels, and which ids occur."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tiercel.encoding.counting import Counts
from tiercel.encoding.lists import whole
from tiercel.encoding.numbers import as_floats, is_present
from tiercel.encoding.vocabulary import Vocabulary
from tiercel.job.schema import Condition, Job, Label, Scalar
from tiercel.ops.fitting import merge_tree
from tiercel.prepare.events import TIME, EventPiece, condition_name, event_columns, features_in_events, id_features
from tiercel.prepare.ledger import DROPPED, Ledger
from tiercel.prepare.scheduling import Threads, tasks_of
from tiercel.sources.values import id_text


@dataclass(frozen=True)
class _Drops:
    reasons: Counter[str]

    @classmethod
    def merge(cls, parts: Sequence["_Drops"]) -> "_Drops":
        return cls(sum((part.reasons for part in parts), Counter()))


def binary_labels(job: Job) -> dict[str, Label]:
    """By ledger column. The first says which events are positive."""
    return {f"label {n}": label for n, label in enumerate(x for x in job.events.label if x.kind == "binary")}


def label_values(label: Label, column: pa.Array) -> np.ndarray:
    if label.at_least is None:
        return as_floats(column).astype(np.float32)
    return (as_floats(column) >= _as_stored(label.at_least, column)).astype(np.float32)


def screen(job: Job, pieces: list[EventPiece], ledger: Ledger) -> tuple[Counter[str], dict[str, pa.Array]]:
    """Start the ledger. Returns the rows dropped, by reason, and the distinct ids of `users` and `items`."""
    for name in ["split", *binary_labels(job), *(["time"] if job.events.time else [])]:
        ledger.create(name)
    features = {feature.name for feature in features_in_events(job)}
    names = [name for name in event_columns(job) if name not in features]
    tasks = tasks_of(partial(_screen_piece, job, ledger, names), pieces)
    found = Threads().compute("Checking rows", merge_tree(tasks), tasks, [piece.source.rows for piece in pieces])
    return found.pop("dropped").reasons, {table: counts.texts for table, counts in found.items()}


def _screen_piece(job: Job, ledger: Ledger, names: list[str], piece: EventPiece) -> dict[str, Counts | _Drops]:
    table = piece.source.read(names)
    columns = {name: whole(table[name]) for name in names}
    kept = np.ones(len(table), bool)
    dropped: Counter[str] = Counter()
    for reason, passed in _tests(job, columns):
        dropped[reason] += int(np.count_nonzero(kept & ~passed))
        kept &= passed
    ledger["split"][piece.rows] = np.where(kept, piece.split, DROPPED)
    for name, label in binary_labels(job).items():
        ledger[name][piece.rows] = label_values(label, columns[label.output]) == 1
    if job.events.time:
        ledger["time"][piece.rows] = columns[TIME].fill_null(0).to_numpy()
    ids = {name: Counts.of(columns[f.name].filter(pa.array(kept))) for name, f in id_features(job).items()}
    return {"dropped": _Drops(+dropped), **ids}


def _tests(job: Job, columns: dict[str, pa.Array]) -> Iterator[tuple[str, np.ndarray]]:
    """A row is counted under the first test that it fails."""
    for table, feature in id_features(job).items():
        yield f"null {table.removesuffix('s')} id", _mask(columns[feature.name].is_valid())
    if job.events.time:
        yield "null time", _mask(columns[TIME].is_valid())
    for label in job.events.label:
        yield "null label", is_present(as_floats(columns[label.output]))
    for position, condition in enumerate(job.events.where):
        for passed in _condition_tests(condition, position, columns):
            yield f"failed the condition on {condition.column}", passed


def _condition_tests(test: Condition, position: int, columns: dict[str, pa.Array]) -> Iterator[np.ndarray]:
    """A null passes `none_of` and fails every other test."""
    numbers, flags, ids = (columns.get(condition_name(position, kind)) for kind in ("number", "flag", "id"))
    bounds = (
        (np.greater, test.above),
        (np.greater_equal, test.at_least),
        (np.less, test.below),
        (np.less_equal, test.at_most),
    )
    for compare, bound in bounds:
        if bound is not None:
            yield compare(as_floats(numbers), _as_stored(bound, numbers))

    def among(values: list[Scalar]) -> np.ndarray:
        if flags is not None:
            return np.isin(as_floats(flags), values)
        texts = [id_text(pa.array([str(value) if type(value) is int else value])) for value in values]
        return (
            Vocabulary(pc.unique(pa.concat_arrays([pa.nulls(0, pa.string()), *texts])).drop_null()).positions(ids) >= 0
        )

    if test.one_of is not None:
        yield among(test.one_of)
    if test.none_of is not None:
        yield ~among(test.none_of)


def _as_stored(bound: float, column: pa.Array) -> float:
    """3.3 in a float32 column is a little under 3.3, and is still at least 3.3."""
    return float(np.float32(bound)) if column.type == pa.float32() else bound


def _mask(flags: pa.Array) -> np.ndarray:
    return flags.to_numpy(zero_copy_only=False)
