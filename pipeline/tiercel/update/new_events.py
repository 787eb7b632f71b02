"""Which of a feed's events a bundle lacks, and its event log with them. An event counts once, at its own time."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tiercel.bundle.contents import Bundle
from tiercel.bundle.entities import Entities
from tiercel.encoding.list_columns import whole
from tiercel.errors import InputError
from tiercel.evaluate.event_digests import combine, hash_ids
from tiercel.formats.tables.event_columns import SESSION, TIME, label_values
from tiercel.formats.tables.event_weights import are_targets, event_weights
from tiercel.job.periods import moment_text, start_of
from tiercel.migrations.event_logs import matches_inexact_event
from tiercel.store.event_log import EventLog


@dataclass(frozen=True)
class NewEvents:
    """In order of time. Known users and items keep their nums, and new ones follow."""

    rows: pa.Table  # typed and named as by `event_columns`
    user_ids: pa.Array  # all of them, by num
    item_ids: pa.Array
    user_nums: np.ndarray  # [events]
    columns: dict[str, np.ndarray]  # of an `EventLog`, [events] each

    @classmethod
    def of(cls, bundle: Bundle, rows: pa.Table, item_ids: pa.Array, source: str) -> "NewEvents":
        """From rows of the file `source`. `item_ids` are the bundle's, and perhaps further ones."""
        job = bundle.job
        user_ids, user_nums = numbered(bundle.entities["users"], whole(rows[bundle.ids["users"].name]))
        item_ids, item_nums = numbered(Entities(item_ids, {}), whole(rows[bundle.ids["items"].name]))
        weights = event_weights(job, rows, source) / np.float32(bundle.retrieval.weight_scale)
        columns = {"item_nums": item_nums, "weights": weights, "liked": weights > 0}
        columns["targets"] = are_targets(job, rows, source)
        if job.events.time:
            columns["times"] = rows[TIME].to_numpy()
        if label := job.positive_label:
            columns["labels"] = (2 * label_values(label, whole(rows[label.output])) - 1).astype(np.int8)
        if job.events.session:
            columns["sessions"] = hash_ids(whole(rows[SESSION])).astype(np.uint32)
        return cls(rows, user_ids, item_ids, user_nums, columns)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def pairs(self) -> np.ndarray:
        """[events], as `EventLog.pairs`."""
        return self.user_nums.astype(np.int64) << 32 | self.columns["item_nums"]


def numbered(known: Entities, ids: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The known ids and then the new ones, and the num of each of `ids`."""
    nums = known.nums_of(ids).astype(np.int32)
    new = ids.filter(pa.array(nums < 0, pa.bool_())).dictionary_encode()
    nums[nums < 0] = len(known) + new.indices.to_numpy()
    return pa.concat_arrays([known.ids, new.dictionary]), nums


def are_new(bundle: Bundle, events: NewEvents, trusted: bool, dropped: Counter[str]) -> np.ndarray:
    """[events]: those that training would have kept, and that the bundle lacks. The others are added to `dropped`."""
    job, log, kept = bundle.job, bundle.entities["users"].log, np.ones(len(events), bool)
    tests = {"already in the bundle": _are_held(log, events) | matches_inexact_event(log, events.pairs, events.columns)}
    if job.events.window and len(events):
        start = _window_start(bundle, events)
        tests = {"older than the window": events.columns["times"] < start} | tests
        if not trusted and log.times is not None and (log.times < start).mean() > 0.5 > len(events) / len(log.times):
            raise InputError(
                f"These {len(events):,} events go up to {moment_text(int(events.columns['times'].max()))}, so most of "
                "the bundle's would leave `events.window`. Correct their times, train again, or pass --trust-events."
            )
    if job.events.drop_repeats:
        tests["repeat of an earlier event"] = _are_repeats(log, events)
    tests["left out of training by `min_events`"] = _were_too_rare(bundle, events)
    for reason, failed in tests.items():
        dropped[reason] += int((kept & failed).sum())
        kept &= ~failed
    return kept


def log_with(bundle: Bundle, events: NewEvents) -> EventLog:
    """The log that training on the bundle's events and then these would have."""
    log = bundle.entities["users"].log.merged(len(events.user_ids), events.user_nums, events.columns)
    if bundle.job.events.window and len(events) and log.times is not None:
        log = log.where(log.times >= _window_start(bundle, events))
    if bundle.job.events.drop_repeats:  # A late event may be an earlier first.
        log = log.where(np.bincount(np.unique(log.pairs, return_index=True)[1], minlength=len(log.item_nums)) > 0)
    return log


def _window_start(bundle: Bundle, events: NewEvents) -> int:
    known, window = bundle.entities["users"].log.times, bundle.job.events.window
    assert known is not None and window is not None
    return start_of(window, int(known.max(initial=events.columns["times"].max())) + 1)


def _are_held(log: EventLog, events: NewEvents) -> np.ndarray:
    """Events that are alike are told apart by their count, so a file that has grown adds only its new ones."""
    names = [name for name in log.columns if name in events.columns]
    held = np.isin(log.rows, events.user_nums)
    own = np.sort(_digests(log.rows[held], [log.columns[name][held] for name in names]))
    new = _digests(events.user_nums, [events.columns[name].astype(log.columns[name].dtype) for name in names])
    order = new.argsort(kind="stable")
    earlier_alike = np.empty(len(new), np.int64)
    earlier_alike[order] = np.arange(len(new)) - new[order].searchsorted(new[order])
    return earlier_alike < own.searchsorted(new, "right") - own.searchsorted(new)


def _digests(user_nums: np.ndarray, columns: list[np.ndarray]) -> np.ndarray:
    return combine([own.view(f"u{own.itemsize}").astype(np.uint64) for own in (user_nums, *columns)])


def _are_repeats(log: EventLog, events: NewEvents) -> np.ndarray:
    pairs = np.append(log.pairs, events.pairs)
    order = (
        np.arange(len(pairs))
        if log.times is None
        else np.append(log.times, events.columns["times"]).argsort(kind="stable")
    )
    firsts = order[np.unique(pairs[order], return_index=True)[1]]
    return np.bincount(firsts, minlength=len(pairs))[len(log.item_nums) :] == 0


def _were_too_rare(bundle: Bundle, events: NewEvents) -> np.ndarray:
    """`min_events` holds only for the time that training had: a user's first events are what an update is for."""
    until, rare = bundle.retrieval.trained_until, np.zeros(len(events), bool)
    for owner, feature in bundle.ids.items() if until is not None and "times" in events.columns else ():
        if getattr(bundle.job, owner).min_events > 1:
            codes = bundle.encoder.encode(events.rows.select([feature.name]))[feature.name]
            rare |= bundle.encoder.unknown(feature.name, codes) & (events.columns["times"] <= until)
    return rare
