"""Numbering users and items. Row n of their table describes number n, so a join is a `take`."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tiercel.encoding.hashing import hash_strings, mix
from tiercel.encoding.list_columns import as_lists, elements_of, is_list, lengths_of, whole
from tiercel.encoding.vocabulary import Vocabulary
from tiercel.errors import InputError
from tiercel.job.features import Feature
from tiercel.job.redaction import redact
from tiercel.job.schema import Entity, Items
from tiercel.prepare.events.event_index import TEST, TRAIN, VALID, Chunk, Columns, EventIndex
from tiercel.prepare.events.reading import EventPiece
from tiercel.store.processed import ID, TITLE
from tiercel.values.ids import dominant_value

FEW_MATCHES = 0.8
_EXAMPLES = 3


@dataclass(frozen=True)
class IdTable:
    """Every user, or every item. `listed` says which of them have a row in their own table."""

    table: pa.Table
    listed: np.ndarray

    def __len__(self) -> int:
        return len(self.table)


@dataclass(frozen=True)
class StoredIdTable:
    """An id table on disk, which any worker maps without a copy."""

    path: Path
    size: int

    @classmethod
    def write(cls, path: Path, rows: pa.Table) -> "StoredIdTable":
        """Store it as an Arrow file at `path`."""
        columns = {name: whole(rows[name]) for name in rows.column_names}
        table = pa.table({name: c if name in (ID, TITLE) else _with_dictionary(c) for name, c in columns.items()})
        with pa.OSFile(str(path), "wb") as file, pa.ipc.new_file(file, table.schema) as writer:
            writer.write_table(table)
        return cls(path, len(table))

    def read(self) -> pa.Table:
        """Map the file. Row n describes number n."""
        return pa.ipc.open_file(pa.memory_map(str(self.path))).read_all()


def make_id_table(name: str, event_ids: pa.Array, side_table: pa.Table | None, seed: int) -> IdTable:
    """Items keep their table's order, then go by id. Users go by a seeded hash, so any run of them is a sample."""
    listed = pa.table({ID: event_ids[:0]}) if side_table is None else side_table
    others = event_ids.filter(pa.array(Vocabulary(whole(listed[ID])).positions(event_ids) < 0))
    ids = pa.concat_arrays([whole(listed[ID]), others.take(pc.sort_indices(others))])
    order = np.argsort(mix(hash_strings(ids), seed), kind="stable") if name == "users" else np.arange(len(ids))
    rows = pa.array(order, mask=order >= len(listed))
    features = {column: listed[column].take(rows) for column in listed.column_names if column != ID}
    return IdTable(pa.table({ID: ids.take(pa.array(order)), **features}), order < len(listed))


def number_events(
    id_features: dict[str, Feature], pieces: list[EventPiece], id_tables: dict[str, IdTable], index: EventIndex
) -> None:
    """Write each event's user_num and item_num."""
    look_ups = {id_features[name].name: (name, Vocabulary(whole(ids.table[ID]))) for name, ids in id_tables.items()}

    def number(chunk: Chunk) -> Columns:
        tables = [piece.read(list(look_ups)) for piece in pieces[chunk.pieces]]
        return {
            name: np.concatenate([known.positions(whole(table[column])) for table in tables])
            for column, (name, known) in look_ups.items()
        }

    if id_tables:
        index.update("Numbering ids", number)


def _renumber(name: str, numbers: np.ndarray, index: EventIndex) -> None:
    """A row that was dropped before it got a number has a negative one."""
    index.update(f"Renumbering {name}", lambda chunk: {name: numbers.take(chunk[name], mode="clip")})


def without_dropped(name: str, id_table: IdTable, index: EventIndex) -> IdTable:
    """Forget the ids that filters left with no event and that no table lists, and close the gaps."""
    stays = id_table.listed | (index.count_by(name, len(id_table)) > 0)
    if stays.all():
        return id_table
    _renumber(name, np.cumsum(stays) - 1, index)
    return IdTable(id_table.table.filter(pa.array(stays)), id_table.listed[stays])


def in_order_of_arrival(items: IdTable, index: EventIndex) -> tuple[IdTable, dict[str, int]]:
    """Renumber the items so that those known before each split come first. Also returns how many those are.

    An item that only held-out events name is sure to be chosen in them, so a list that could hold it would cheat.
    """
    arrival = np.where(items.listed, TRAIN, TEST)
    for split in (VALID, TRAIN):
        arrival[(arrival > split) & (index.count_by("items", len(items), [split]) > 0)] = split
    trained, validated = (int(np.count_nonzero(arrival <= split)) for split in (TRAIN, VALID))
    known = {"train": trained, "valid": trained, "test": validated}
    if trained == len(items):
        return items, known
    order = np.argsort(arrival, kind="stable")
    _renumber("items", np.argsort(order), index)
    return IdTable(items.table.take(order), items.listed[order]), known


def describe_join(entity: Entity, name: str, id_table: IdTable, index: EventIndex) -> tuple[dict[str, Any], str | None]:
    """The figures, and a warning if few events found their row. That none did is an error."""
    events = index.count_by(name, len(id_table))

    def examples(which: np.ndarray) -> list[str]:
        return [text[:60] for text in id_table.table[ID].take(np.flatnonzero(which)[:_EXAMPLES]).to_pylist()]

    share = float(events[id_table.listed].sum() / events.sum())
    in_events = examples(~id_table.listed)
    in_table = examples(id_table.listed & (events == 0)) or examples(id_table.listed)
    figures = {"matched_share": share, "event_examples": in_events, "table_examples": in_table}
    if share >= FEW_MATCHES:
        return figures, None
    matched = f"Only {share:.1%}" if share else "None"
    message = (
        f"{matched} of the events match a row of {redact(entity.location)}. "
        f"The events' {entity.id_in_events!r} has ids like {', '.join(map(repr, in_events))}; "
        f"the table's {entity.id!r} has ids like {', '.join(map(repr, in_table))}. "
        f"Check `{name}.id` and `{name}.event_column`, and that both files spell ids the same way."
    )
    if share == 0:
        raise InputError(message)
    return figures, message


def dominant_id_warnings(name: str, column: str, id_table: IdTable, index: EventIndex) -> list[str]:
    """Says so if one user or item has so many of the events that its id probably stands for a missing one."""
    counts = index.count_by(name, len(id_table))
    if (num := dominant_value(counts)) is None:
        return []
    value = id_table.table[ID][num].as_py()[:60]
    condition = f"{{column: {json.dumps(column)}, none_of: [{json.dumps(value)}]}}"
    return [
        f"The {name.removesuffix('s')} {value!r} has {counts[num] / counts.sum():.0%} of the events. If that id stands "
        f"for a missing one, add `where: [{condition}]` under `events`, or replace it with a `query`."
    ]


def catalogue_notes(section: Items, items: IdTable, matched_share: float) -> list[str]:
    """Which items no list will hold. If those have most of the events, the job has to say what the table means."""
    unlisted = np.flatnonzero(~items.listed)
    if not (section.table_is_catalogue and len(unlisted)):
        return []
    table = redact(section.location)
    examples = ", ".join(repr(text[:60]) for text in items.table[ID].take(unlisted[:_EXAMPLES]).to_pylist())
    if section.partial is None and matched_share < 0.5:
        raise InputError(
            f"{table} lacks the items of {1 - matched_share:.0%} of the events, such as {examples}, and only its items "
            "would be recommended. If it describes only some of your items, set `items.partial: true`. If the others "
            "are gone, set `items.partial: false`. Otherwise check that both files spell ids the same way."
        )
    return [
        f"Items that {Path(table).name} lacks are never recommended, though their events teach: {len(unlisted):,}, "
        f"such as {examples}. To recommend them too, set `items.partial: true`."
    ]


def _with_dictionary(column: pa.Array) -> pa.Array:
    """Joined text is then taken and counted as small integers."""
    if not pa.types.is_string(elements_of(column).type):
        return column
    encoded = pc.dictionary_encode(elements_of(column))
    return as_lists(encoded, lengths_of(column)) if is_list(column) else encoded
