"""The events as pieces that can be read again and again."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

from tiercel.job.features import Feature, features_of
from tiercel.job.schema import Job, SplitPaths
from tiercel.prepare.ledger import TEST, TRAIN, VALID
from tiercel.sources.columns import Column, Kind
from tiercel.sources.tables import OpenTable, Piece, open_table

TIME = "\0time"  # like the conditions' names, one that no feature can have
_KINDS: dict[str, Kind] = {"categorical": "id", "numeric": "number", "multi_hot": "id_list", "vector": "vector"}


@dataclass(frozen=True)
class EventPiece:
    source: Piece
    rows: slice  # in the ledger
    split: int  # of the file that it came from


def column_of(feature: Feature) -> Column:
    return Column(feature.column, _KINDS[feature.kind], getattr(feature.options, "separator", None))


def condition_name(position: int, kind: Kind) -> str:
    return f"\0where {position} {kind}"


def features_in_events(job: Job) -> list[Feature]:
    """Those that are read from the events as they are: no id, join or history."""
    joined = {name for name in ("users", "items") if getattr(getattr(job, name), "path", None)}
    return [feature for feature in features_of(job) if feature.role == "feature" and feature.table not in joined]


def id_features(job: Job) -> dict[str, Feature]:
    """By table: `users`, `items`."""
    return {feature.table: feature for feature in features_of(job) if feature.role == "id"}


def event_columns(job: Job) -> dict[str, Column]:
    columns = {feature.name: column_of(feature) for feature in features_in_events(job)}
    for table, feature in id_features(job).items():
        columns[feature.name] = Column(getattr(job, table).id_in_events, "id")
    if job.events.time:
        columns[TIME] = Column(job.events.time.column, "time", time=job.events.time)
    for label in job.events.label:
        is_flag = label.kind == "binary" and label.at_least is None
        columns[label.output] = Column(label.column, "flag" if is_flag else "number")
    for position, test in enumerate(job.events.where):
        if (test.above, test.at_least, test.below, test.at_most) != (None,) * 4:
            columns[condition_name(position, "number")] = Column(test.column, "number")
        if test.one_of is not None or test.none_of is not None:
            kind: Kind = "flag" if are_flags([*(test.one_of or ()), *(test.none_of or ())]) else "id"
            columns[condition_name(position, kind)] = Column(test.column, kind)
    return columns


def are_flags(values: Sequence[object]) -> bool:
    return bool(values) and all(isinstance(value, bool) for value in values)


def open_events(job: Job, scratch: Path) -> tuple[list[EventPiece], list[OpenTable]]:
    path = job.events.path
    paths = {TRAIN: path.train, VALID: path.valid, TEST: path.test} if isinstance(path, SplitPaths) else {TRAIN: path}
    tables = {split: open_table(at, event_columns(job), job.events, scratch) for split, at in paths.items() if at}
    pieces = [(piece, split) for split, table in tables.items() for piece in table.pieces]
    ends = accumulate(piece.rows for piece, _ in pieces)
    return [
        EventPiece(piece, slice(end - piece.rows, end), split) for (piece, split), end in zip(pieces, ends, strict=True)
    ], list(tables.values())
