"""Reading a table whose rows hold for a key and a period: a join, or users or items with `valid_from`."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa

from tiercel.encoding.keys import hash_ids, joint_key
from tiercel.encoding.list_columns import whole
from tiercel.errors import InputError
from tiercel.formats.tables.entities import differs, plain_table
from tiercel.formats.tables.opening import OpenTable, open_table
from tiercel.job.periods import DAY, moment_text
from tiercel.job.redaction import redact
from tiercel.job.schema import Dated
from tiercel.progress import say
from tiercel.values.columns import Column
from tiercel.values.parsing import PLAIN_TYPES

# A row holds from START up to just before END. An END of FOR_EVER is open.
KEY, START, END = "\0row key", "\0start", "\0end"
SINCE_EVER, FOR_EVER = -(2**62), 2**62


def read_dated(
    path: str, section: Dated, keys: Mapping[str, Column], columns: Mapping[str, Column], scratch: Path
) -> tuple[pa.Table, OpenTable, int]:
    """The rows in the order of KEY and START, where they were read from, and how many lacked a key."""
    bounds = {START: section.valid_from, END: section.valid_to}
    wanted = {**keys, **columns} | {name: Column(own.column, "time", time=own) for name, own in bounds.items() if own}
    source = open_table(path, wanted, section, scratch)
    empty = pa.table({name: pa.nulls(0, PLAIN_TYPES[column.kind]) for name, column in wanted.items()})
    table = pa.concat_tables([empty, *(plain_table(batch, wanted) for batch in source.batches())])
    arrays = {KEY: joint_key([hash_ids(whole(table[name])) for name in keys])}
    for name, open_end in ((START, SINCE_EVER), (END, FOR_EVER)):
        arrays[name] = table[name].fill_null(open_end).to_numpy() if bounds[name] else np.full(len(table), open_end)
    table = pa.table({name: table[name] for name in (*keys, *columns)} | arrays)
    order = np.lexsort([arrays[END], arrays[START], arrays[KEY]])
    order = order[arrays[KEY][order] != 0]
    periods = _Periods(table.take(order), order + 1, keys, redact(path))
    return periods.checked(section), source, len(table) - len(order)


def with_newer_rows(old: pa.Table, new: pa.Table, keys: Mapping[str, Column], where: str) -> pa.Table:
    """From its first new row on, a key has only the new rows. That row ends an earlier one that was open."""
    distinct, firsts = np.unique(new[KEY].to_numpy(), return_index=True)
    places = distinct.searchsorted(old[KEY].to_numpy())
    is_renewed = np.append(distinct, np.uint64(0))[places] == old[KEY].to_numpy()
    cuts = np.where(is_renewed, np.append(new[START].to_numpy()[firsts], 0)[places], FOR_EVER)
    ends = np.where(old[END].to_numpy() == FOR_EVER, cuts, old[END].to_numpy())
    old = _with_ends(old, ends).filter(pa.array(old[START].to_numpy() < cuts))
    both = pa.concat_tables([old, new.select(old.column_names)])
    both = both.take(np.lexsort([both[START].to_numpy(), both[KEY].to_numpy()]))
    _Periods(both, None, keys, f"{where}, with the bundle's rows,").check_apart()
    return both


def _with_ends(table: pa.Table, ends: np.ndarray) -> pa.Table:
    return table.set_column(table.column_names.index(END), END, pa.array(ends))


class _Periods:
    """Sorted rows. `numbers` are their places in the file `where`."""

    def __init__(self, table: pa.Table, numbers: np.ndarray | None, keys: Mapping[str, Column], where: str) -> None:
        self._table, self._numbers, self._keys, self._where = table, numbers, keys, where
        self._starts, self._ends = table[START].to_numpy(), table[END].to_numpy()
        self._followed = np.flatnonzero(np.diff(table[KEY].to_numpy()) == 0)  # by another row of their key

    def checked(self, section: Dated) -> pa.Table:
        """The table without repeated rows, each with its true end. Periods that overlap are an error."""
        followed = self._followed
        copies = followed[self._starts[followed] == self._starts[followed + 1]]
        for column in self._table.columns if len(copies) else ():
            copies = copies[~differs(whole(column.take(copies)), whole(column.take(copies + 1)))]
        if len(copies):
            kept = np.delete(np.arange(len(self._table)), copies + 1)
            numbers = None if self._numbers is None else self._numbers[kept]
            return _Periods(self._table.take(kept), numbers, self._keys, self._where).checked(section)
        ends, nexts = self._ends.copy(), self._starts[followed + 1]
        if not section.valid_to:
            ends[followed] = np.where(nexts > self._starts[followed], nexts, FOR_EVER)
        elif self._ends_are_last_days():
            say(f"In {self._where}, periods begin the day after others end, so an end includes its day.")
            ends[ends < FOR_EVER] += DAY
        for row in np.flatnonzero(ends < self._starts)[:1]:
            raise InputError(
                f"{self._where}: for {self._key_of(row)}, {self._row(row)} ends before it starts. Correct it."
            )
        lasting = np.flatnonzero(ends > self._starts)
        numbers = None if self._numbers is None else self._numbers[lasting]
        table = _with_ends(self._table, ends).take(lasting)
        _Periods(table, numbers, self._keys, self._where).check_apart()
        return table

    def check_apart(self) -> None:
        """Refuse two rows of one key that hold at the same time."""
        for row in self._followed[self._ends[self._followed] > self._starts[self._followed + 1]][:1]:
            is_dated = self._starts[row + 1] > SINCE_EVER or self._ends[row] < FOR_EVER
            remedy = "End each period by the time the next begins" if is_dated else "Keep one, or set `valid_from`"
            raise InputError(
                f"{self._where} has two rows that overlap for {self._key_of(row)}: {self._row(row)} and "
                f"{self._row(row + 1)}. {remedy}."
            )

    def _ends_are_last_days(self) -> bool:
        """Whether the table writes January as the 1st to the 31st."""
        gaps = self._starts[self._followed + 1] - self._ends[self._followed]
        are_dates = not (self._ends[self._ends < FOR_EVER] % DAY).any()
        return bool(len(gaps) and are_dates and gaps.min() >= DAY and (gaps == DAY).mean() > 0.5)

    def _key_of(self, row: int) -> str:
        return " and ".join(f"{own.name} {self._table[name][row].as_py()!r:.60}" for name, own in self._keys.items())

    def _row(self, row: int) -> str:
        bounds = {"from": self._starts[row], "to": self._ends[row]}
        period = " ".join(f"{word} {moment_text(own)}" for word, own in bounds.items() if abs(own) < FOR_EVER)
        name = "one" if self._numbers is None else f"row {self._numbers[row]:,}"
        return f"{name} ({period})" if period else name
