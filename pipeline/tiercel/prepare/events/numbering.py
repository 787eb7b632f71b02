"""Numbering users and items. Row n of their table describes number n, so a join is a `take`."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tiercel.encoding.hashing import hash_strings, mix
from tiercel.encoding.list_columns import as_lists, elements_of, is_list, lengths_of, whole
from tiercel.encoding.vocabulary import Vocabulary
from tiercel.errors import InputError
from tiercel.formats.tables.event_columns import id_features
from tiercel.job.redaction import redact
from tiercel.job.schema import Job
from tiercel.prepare.events.event_index import Ledger
from tiercel.prepare.events.reading import EventPiece
from tiercel.prepare.executors.scheduling import Threads
from tiercel.store.processed import ID, TITLE

FEW_MATCHES = 0.8
_EXAMPLES = 3


@dataclass(frozen=True)
class Roster:
    """Every user, or every item. `listed` says which of them have a row in their own table."""

    table: pa.Table
    listed: np.ndarray

    def __len__(self) -> int:
        return len(self.table)


@dataclass(frozen=True)
class StoredRoster:
    """A roster's table on disk, which any worker maps without a copy."""

    path: Path
    size: int

    @classmethod
    def write(cls, path: Path, roster: Roster) -> "StoredRoster":
        columns = {name: whole(roster.table[name]) for name in roster.table.column_names}
        table = pa.table({name: c if name in (ID, TITLE) else _with_dictionary(c) for name, c in columns.items()})
        with pa.OSFile(str(path), "wb") as file, pa.ipc.new_file(file, table.schema) as writer:
            writer.write_table(table)
        return cls(path, len(table))

    def read(self) -> pa.Table:
        return pa.ipc.open_file(pa.memory_map(str(self.path))).read_all()


def make_roster(name: str, event_ids: pa.Array, side_table: pa.Table | None, seed: int) -> Roster:
    """Items keep their table's order, then go by id. Users go by a seeded hash, so any run of them is a sample."""
    listed = pa.table({ID: event_ids[:0]}) if side_table is None else side_table
    others = event_ids.filter(pa.array(Vocabulary(whole(listed[ID])).positions(event_ids) < 0))
    ids = pa.concat_arrays([whole(listed[ID]), others.take(pc.sort_indices(others))])
    order = np.argsort(mix(hash_strings(ids), seed), kind="stable") if name == "users" else np.arange(len(ids))
    rows = pa.array(order, mask=order >= len(listed))
    features = {column: listed[column].take(rows) for column in listed.column_names if column != ID}
    return Roster(pa.table({ID: ids.take(pa.array(order)), **features}), order < len(listed))


def number_events(job: Job, pieces: list[EventPiece], rosters: dict[str, Roster], ledger: Ledger) -> None:
    """Write each event's user_num and item_num."""
    look_ups = {id_features(job)[name].name: (name, Vocabulary(whole(r.table[ID]))) for name, r in rosters.items()}
    for name in rosters:
        ledger.create(name)
    if rosters:
        sizes = [piece.source.rows for piece in pieces]
        Threads().map("Numbering ids", partial(_number_piece, look_ups, ledger), pieces, sizes)


def _number_piece(look_ups: dict[str, tuple[str, Vocabulary]], ledger: Ledger, piece: EventPiece) -> None:
    table = piece.read(list(look_ups))
    for column, (name, known) in look_ups.items():
        ledger[name][piece.rows] = known.positions(whole(table[column]))


def without_dropped(name: str, roster: Roster, ledger: Ledger) -> Roster:
    """Forget the ids that filters left with no event and that no table lists, and close the gaps."""
    stays = roster.listed | (ledger.count_by(name, len(roster)) > 0)
    if stays.all():
        return roster
    renumbered = np.cumsum(stays) - 1
    for rows in ledger.kept():
        ledger[name][rows] = renumbered[ledger[name][rows]]
    return Roster(roster.table.filter(pa.array(stays)), roster.listed[stays])


def describe_join(job: Job, name: str, roster: Roster, ledger: Ledger) -> tuple[dict[str, Any], str | None]:
    """The figures, and a warning if few events found their row. That none did is an error."""
    events = ledger.count_by(name, len(roster))

    def examples(which: np.ndarray) -> list[str]:
        return [text[:60] for text in roster.table[ID].take(np.flatnonzero(which)[:_EXAMPLES]).to_pylist()]

    share = float(events[roster.listed].sum() / events.sum())
    in_events = examples(~roster.listed)
    in_table = examples(roster.listed & (events == 0)) or examples(roster.listed)
    figures = {"matched_share": share, "event_examples": in_events, "table_examples": in_table}
    if share >= FEW_MATCHES:
        return figures, None
    entity = getattr(job, name)
    message = (
        f"{f'Only {share:.1%}' if share else 'None'} of the events match a row of {redact(entity.path)}. "
        f"The events' {entity.id_in_events!r} has ids like {', '.join(map(repr, in_events))}; "
        f"the table's {entity.id!r} has ids like {', '.join(map(repr, in_table))}. "
        f"Check `{name}.id` and `{name}.event_column`, and that both files spell ids the same way."
    )
    if share == 0:
        raise InputError(message)
    return figures, message


def _with_dictionary(column: pa.Array) -> pa.Array:
    """Joined text is then taken and counted as small integers."""
    if not pa.types.is_string(elements_of(column).type):
        return column
    encoded = pc.dictionary_encode(elements_of(column))
    return as_lists(encoded, lengths_of(column)) if is_list(column) else encoded
