"""The events that a bundle lacks, by user, and any users as they are with those."""

import hashlib
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from tiercel.advance.new_events import NewEvents, are_new, log_columns, stored_log, trimmed
from tiercel.bundle.contents import Bundle
from tiercel.bundle.entities import Entities
from tiercel.features.registry import look_up_all
from tiercel.recommend.scoring import stored
from tiercel.store.event_log import EventLog

_NEVER = np.iinfo(np.int64).min
_FEATURE = "feature "


def forgotten_key(user_id: str) -> str:
    """What stands for a deleted user, so that their id need not be kept."""
    return hashlib.sha256(user_id.encode()).hexdigest()[:32]


class UserEvents:
    """One thread adds, while any may read: a user's records are replaced, and never changed."""

    def __init__(self, bundle: Bundle, num_of_user: Callable[[str], int], newest: int | None) -> None:
        """`newest` is the time of the bundle's last event."""
        self.records: dict[str, bytes] = {}
        self.forgotten: dict[str, int] = {}  # when each was deleted, by `forgotten_key`
        self.newest = self._stored_until = newest
        self._bundle, self._num_of_user, self._log = bundle, num_of_user, stored_log(bundle)
        self._type = np.dtype([])
        self._id_name = bundle.ids["users"].name if "users" in bundle.ids else None
        described = self._id_name and not bundle.job.users.has_table  # type: ignore[union-attr]
        self._described = [own.name for own in bundle.features_in("users") if own.role == "feature" and described]

    def add(self, rows: pa.Table, item_nums: np.ndarray | None) -> tuple[pa.Table, list[str]]:
        """Take in those of some typed events that the bundle lacks. Returns those, and their users."""
        bundle, columns = self._bundle, log_columns(self._bundle, rows, "events")
        user_ids = rows[self._id_name].to_pylist() if self._id_name else []
        nums = {} if item_nums is None else {"items": item_nums}
        columns |= {} if item_nums is None else {"item_nums": item_nums}
        if self._id_name:
            strangers = {
                user_id: len(bundle.entities["users"]) + n for n, user_id in enumerate(dict.fromkeys(user_ids))
            }
            nums["users"] = np.array(
                [num if (num := self._num_of_user(own)) >= 0 else strangers[own] for own in user_ids]
            )
        kept = self._are_new(NewEvents(rows, {}, nums, columns), user_ids)  # type: ignore[arg-type]
        if "times" in columns and kept.any():
            self.newest = max(self.newest or _NEVER, int(columns["times"][kept].max()))
        encoded = bundle.encoder.encode(rows.select(self._described)) if self._described else {}
        columns |= {_FEATURE + name: values for name, values in encoded.items()}
        self._type = np.dtype([(name, own.dtype, own.shape[1:]) for name, own in columns.items()])
        records, changed = np.empty(len(rows), self._type), dict[str, list[int]]()
        for name, values in columns.items():
            records[name] = values
        for row in np.flatnonzero(kept).tolist() if self._id_name else ():
            changed.setdefault(user_ids[row], []).append(row)
        for user_id, own in changed.items():
            self.records[user_id] = self.records.get(user_id, b"") + records[own].tobytes()
        return rows.filter(pa.array(kept)), list(changed)

    def forget(self, key: str, moment: int) -> None:
        """Drop a user's records, and hide what the bundle has of them from before that moment."""
        self.forgotten[key] = moment
        for user_id in [own for own in list(self.records) if forgotten_key(own) == key]:
            del self.records[user_id]

    def differs_for(self, user_id: str) -> bool:
        """Whether the user is no longer as the bundle has them."""
        return user_id in self.records or self._deleted_at(user_id) != _NEVER

    def log_of(self, user_ids: Sequence[str], items: int) -> EventLog:
        """All their events, but for those on an item past the first `items`, which the model has yet to take in."""
        assert self._log is not None
        log, (rows, records) = self._stored_events(user_ids), self._records_of(user_ids)
        if not len(records):
            return log
        known = records["item_nums"] < items
        columns = {name: records[name][known] for name in self._type.names or () if name in log.columns}
        return trimmed(self._bundle.job, log.merged(len(user_ids), rows[known], columns), self.newest)

    def everyone(self, items: int) -> EventLog:
        """The same for all users, in no order."""
        assert self._log is not None
        user_ids = list(self.records)
        others = np.ones(len(self._log), bool)
        others[[num for num in map(self._num_of_user, user_ids) if num >= 0]] = False
        unchanged = trimmed(self._bundle.job, self._log.take(np.flatnonzero(others)), self.newest)
        return EventLog.joined([unchanged, self.log_of(user_ids, items)])

    def users(self, user_ids: Sequence[str], item_codes: np.ndarray | None) -> Entities:
        """Those of them of whom anything is known. `item_codes` has each item's."""
        user_ids = [*user_ids, ""]  # Nobody has this id. Its row is the one that a num of -1 lands on.
        bundle, log = self._bundle, None if item_codes is None else self.log_of(user_ids, len(item_codes))
        nums = np.array([self._num_of_user(own) if self._deleted_at(own) == _NEVER else -1 for own in user_ids], int)
        features, ids = stored(bundle, "users", nums), pa.array(user_ids, pa.string())
        if (nums < 0).any():
            name = bundle.ids["users"].name
            new = (nums < 0) & np.array([self._deleted_at(own) == _NEVER for own in user_ids])
            features[name][new] = bundle.encoder.encode(pa.table({name: ids}))[name][new]
        rows, records = self._records_of(user_ids)
        if self._described and len(records):
            lasts = self._last_events(rows, records, user_ids)
            for name in self._described:
                features[name][rows[lasts]] = records[_FEATURE + name][lasts]
        if log is not None and item_codes is not None:
            features |= look_up_all(bundle.features, log, item_codes)
        has_events = np.bincount(rows, minlength=len(nums)) if log is None else log.lengths
        known = np.append(np.flatnonzero((nums >= 0) | (has_events > 0)), len(nums) - 1)
        return Entities(
            ids.take(known), {name: own[known] for name, own in features.items()}, None, log and log.take(known)
        )

    def _are_new(self, events: NewEvents, user_ids: list[str]) -> np.ndarray:
        """Only an event that is no later than the bundle's last can be one of its own."""
        bundle, kept, times = self._bundle, np.ones(len(events), bool), events.columns.get("times")
        late = np.flatnonzero(kept if times is None or self._stored_until is None else times <= self._stored_until)
        if len(late):
            kept[late] = are_new(bundle, events.take(late), True, Counter())
        if bundle.job.events.drop_repeats and self._log is not None:
            log = self.log_of(distinct := list(dict.fromkeys(user_ids)), 2**31 - 1)
            met = {(distinct[row], num) for row, num in zip(log.rows.tolist(), log.item_nums.tolist(), strict=True)}
            for row in np.flatnonzero(kept).tolist():
                kept[row] = (pair := (user_ids[row], int(events.nums["items"][row]))) not in met
                met.add(pair)
        return kept

    def _deleted_at(self, user_id: str) -> int:
        return self.forgotten.get(forgotten_key(user_id), _NEVER) if self.forgotten else _NEVER

    def _stored_events(self, user_ids: Sequence[str]) -> EventLog:
        assert self._log is not None
        log = self._log.take(np.array([self._num_of_user(own) for own in user_ids], int))
        deleted = np.array([self._deleted_at(own) for own in user_ids], np.int64)[log.rows]
        return log.where(deleted == _NEVER if log.times is None else log.times > deleted)

    def _records_of(self, user_ids: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        parts = [self.records.get(user_id, b"") for user_id in user_ids]
        if not any(parts):
            return np.zeros(0, int), np.zeros(0)
        lengths = [len(part) // self._type.itemsize for part in parts]
        return np.arange(len(parts)).repeat(lengths), np.frombuffer(b"".join(parts), self._type)

    def _last_events(self, rows: np.ndarray, records: np.ndarray, user_ids: Sequence[str]) -> np.ndarray:
        """Each user's, unless the bundle has a later one."""
        has_times = "times" in (self._type.names or ())
        order = np.lexsort([records["times"], rows]) if has_times else np.arange(len(rows))
        lasts = order[np.append(np.diff(rows[order]) != 0, True)]
        if not has_times or self._log is None:
            return lasts
        log, newest = self._stored_events(user_ids), np.full(len(user_ids), _NEVER)
        assert log.times is not None
        np.maximum.at(newest, log.rows, log.times)
        return lasts[records["times"][lasts] >= newest[rows[lasts]]]
