"""The state of the aggregates that share their keys, and the one definition of their values."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import pyarrow as pa

from tiercel.features.point_in_time.keyed_times import KeyedTimes
from tiercel.job.aggregates import GRAINS, Window
from tiercel.job.periods import HOUR

Values = dict[str, np.ndarray]  # float64 by feature. The mean of no events is NaN.
_Adder = Callable[[Window, str], np.ndarray]  # each row's `count` or `sum` in a window


def earliest_moment(newest: int) -> int:
    """The earliest that can be asked about, once totals have been `compacted` after the event at `newest`."""
    return (newest // HOUR - 1) * HOUR


@dataclass(frozen=True)
class Totals:
    """An entry is one event, or all of a key's events in a minute, an hour or a day."""

    windows: Sequence[Window]
    keys: np.ndarray  # [entries] uint64
    times: np.ndarray  # [entries]
    columns: Mapping[str, np.ndarray]  # [entries] each: `count NAME` and `sum NAME`, as an aggregate needs them

    @classmethod
    def of_events(
        cls, windows: Sequence[Window], keys: np.ndarray, times: np.ndarray, amounts: Mapping[str, np.ndarray]
    ) -> "Totals":
        """`amounts` has, by aggregate, each event's number, or NaN if it does not count. Where it lacks one, all do."""
        columns: dict[str, np.ndarray] = {}
        for name, kind in dict.fromkeys((window.aggregate, window.kind) for window in windows):
            counts = ~np.isnan(amounts[name]) if name in amounts else np.ones(len(keys), bool)
            columns |= {f"count {name}": counts.astype(np.int64)} if kind != "sum" else {}
            columns |= {f"sum {name}": np.where(counts, amounts[name], 0.0)} if kind != "count" else {}
        return cls(windows, keys, times, columns)

    @classmethod
    def joined(cls, parts: Sequence["Totals"]) -> "Totals":
        """The entries of all the parts."""
        keys, times = (np.concatenate(own) for own in zip(*((part.keys, part.times) for part in parts), strict=True))
        columns = {name: np.concatenate([part.columns[name] for part in parts]) for name in parts[0].columns}
        return cls(parts[0].windows, keys, times, columns)

    @classmethod
    def of_table(cls, windows: Sequence[Window], table: pa.Table) -> "Totals":
        """The inverse of `as_table`."""
        columns = {name: table[name].to_numpy() for name in table.column_names}
        return cls(windows, columns.pop("key"), columns.pop("time"), columns)

    def as_table(self) -> pa.Table:
        """How it is stored."""
        return pa.table({"key": self.keys, "time": self.times, **self.columns})

    def where(self, kept: np.ndarray) -> "Totals":
        """The entries that a mask keeps."""
        return Totals(
            self.windows, self.keys[kept], self.times[kept], {n: own[kept] for n, own in self.columns.items()}
        )

    def look_up(
        self, keys: np.ndarray, moments: np.ndarray, moment_of: np.ndarray, more: Sequence["Totals"] = ()
    ) -> Values:
        """For each row, from its key's entries here and in `more` before its moment, `moments[moment_of]`."""
        parts = [own._adder(own._index.ranks_of(keys), moments, moment_of) for own in (self, *more)]
        return self._values(
            lambda window, kind: sum((part(window, kind) for part in parts[1:]), parts[0](window, kind))
        )

    def backfill(self) -> tuple[Values, np.ndarray]:
        """`look_up` at every entry's own key and time, and which entry each value belongs to."""
        index = self._index
        return self._values(self._adder(index.ranks, index.moments, index.moment_of)), index.order

    def compacted(self, newest: int, among: np.ndarray | bool = True) -> "Totals":
        """The fewest entries that give the same values from `earliest_moment` on, as those that `among` picks."""
        edges = [(window.grain, *window.edges(earliest_moment(newest))) for window in self.windows]
        counted = np.logical_or.reduce([own != 0 for own in self.columns.values()])
        live = self.where(among & counted & (self.keys != 0) & (self.times >= min(far for _, far, _ in edges)))
        times = live.times
        for grain in GRAINS:  # An entry can be rounded as soon as every finer edge has passed it.
            passed = min(far if own < grain else near for own, far, near in edges) // grain * grain
            times = np.where(times < passed, times // grain * grain, times)
        order = np.lexsort([times, live.keys])
        keys, times = live.keys[order], times[order]
        firsts = np.flatnonzero(np.append(True, (keys[1:] != keys[:-1]) | (times[1:] != times[:-1]))[: len(keys)])
        columns = {name: np.add.reduceat(own[order], firsts) for name, own in live.columns.items()}
        return Totals(self.windows, keys[firsts], times[firsts], columns)

    @cached_property
    def _index(self) -> KeyedTimes:
        return KeyedTimes(self.keys, self.times)

    @cached_property
    def _running(self) -> dict[str, list[np.ndarray]]:
        return {name: _running_sums(own[self._index.order]) for name, own in self.columns.items()}

    def _adder(self, ranks: np.ndarray, moments: np.ndarray, moment_of: np.ndarray) -> _Adder:
        edges = {(own.length, own.delay): own.edges(moments) for own in self.windows}

        @cache
        def place(length: int, delay: int) -> np.ndarray:
            """Of the far edge or, for a length of 0, of the near one."""
            edge = edges[length, delay][0] if length else moments - delay
            return self._index.first_from(ranks, edge, moment_of)

        def total(window: Window, kind: str) -> np.ndarray:
            far, near = place(window.length, window.delay), place(0, window.delay)
            return sum(
                (own[near] - own[far] for own in self._running[f"{kind} {window.aggregate}"]), np.zeros(len(ranks))
            )

        return total

    def _values(self, total: _Adder) -> Values:
        with np.errstate(invalid="ignore"):
            return {
                own.feature: total(own, "sum") / total(own, "count") if own.kind == "mean" else total(own, own.kind)
                for own in self.windows
            }


def _running_sums(values: np.ndarray) -> list[np.ndarray]:
    """The sums before each entry and, for floats, what their rounding lost. One huge value thus spoils no other."""
    sums = np.append(values.dtype.type(0), values.cumsum())
    if values.dtype.kind != "f":
        return [sums]
    added = sums[1:] - sums[:-1]
    lost = (sums[:-1] - (sums[1:] - added)) + (values - added)  # Knuth's TwoSum
    return [sums, np.append(0, lost.cumsum())]
