"""Impressions wait in memory, and are written off the request's path."""

import threading
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tiercel.serve.live.tables import CHANGES, COLUMNS, DELETED, IMPRESSIONS, LiveTables
from tiercel.serve.live.user_events import forgotten_key

MOST_WAITING = 500_000  # rows. While the database is away, further lists are not recorded.
_LISTS_AT_ONCE = 2_000


class ShownList(NamedTuple):
    """One answer."""

    request_id: str
    time: int
    user_id: str | None
    bundle: str
    test: tuple[str, str, float] | None  # its name, the arm and the challenger's share
    item_ids: Sequence[str]
    propensities: Sequence[float]


class Recorder:
    """Any thread adds."""

    def __init__(self, tables: LiveTables) -> None:
        self._tables, self._waiting, self._lock = tables, deque[ShownList](), threading.Lock()
        self._added = self._written = 0  # rows
        self._is_in_doubt = False

    @property
    def unwritten(self) -> int:
        """How many rows are waiting."""
        return self._added - self._written

    def add(self, shown: ShownList) -> bool:
        """False if there is no room for it."""
        if self.unwritten > MOST_WAITING:
            return False
        self._added += len(shown.item_ids)
        self._waiting.append(shown)
        return True

    def flush(self) -> None:
        """Lists leave the queue only once they are committed."""
        with self._lock:
            while lists := [self._waiting[place] for place in range(min(len(self._waiting), _LISTS_AT_ONCE))]:
                self._write(lists)
                self._written += sum(len(self._waiting.popleft().item_ids) for _ in lists)
                if len(lists) < _LISTS_AT_ONCE:
                    return

    def _write(self, lists: list[ShownList]) -> None:
        times = np.datetime_as_string(np.array([own.time for own in lists], "M8[us]"), timezone="UTC").tolist()
        with self._tables.writing() as database:
            # A connection that was lost during a commit does not say whether that took effect.
            newest = f"SELECT request_id FROM {IMPRESSIONS} ORDER BY tiercel_sequence DESC LIMIT {MOST_WAITING}"
            stored = (
                {own for (own,) in database.execute(f"SELECT DISTINCT * FROM ({newest}) AS part")}
                if self._is_in_doubt
                else ()
            )
            # Another process may have deleted a user since.
            recent = f"SELECT id, value FROM {CHANGES} WHERE subject = ? AND value >= ?"
            deleted = dict(database.execute(recent, [DELETED, str(lists[0].time)]))
            rows = [
                (own.request_id, time, own.user_id, item_id, rank, own.bundle, chance, *(own.test or [None] * 3))
                for own, time in zip(lists, times, strict=True)
                if own.request_id not in stored
                and not (deleted and own.time <= int(deleted.get(forgotten_key(own.user_id or ""), 0)))
                for rank, (item_id, chance) in enumerate(zip(own.item_ids, own.propensities, strict=True), 1)
            ]
            self._is_in_doubt = True
            self._tables.insert(database, IMPRESSIONS, COLUMNS[IMPRESSIONS], rows)
        self._is_in_doubt = False
