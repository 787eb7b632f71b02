"""Which of a feed's events a bundle lacks, and its event log with them. An event counts once, at its own time."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tiercel.bundle import layout
from tiercel.bundle.contents import Bundle
from tiercel.bundle.entities import Entities
from tiercel.encoding.keys import combine, hash_ids
from tiercel.encoding.list_columns import whole
from tiercel.errors import InputError
from tiercel.features.point_in_time.recent_events import RECENT_FILE, digests_of, oldest_counted
from tiercel.features.point_in_time.state import FOLDER
from tiercel.formats.tables.event_columns import SESSION, TIME, are_labelled, label_values
from tiercel.formats.tables.event_weights import are_targets, event_weights
from tiercel.job.features import Owner
from tiercel.job.periods import moment_text, start_of
from tiercel.job.schema import Job
from tiercel.migrations.event_logs import matches_inexact_event
from tiercel.recommend.files.feed_check import known_times
from tiercel.store.event_log import EventLog


@dataclass(frozen=True)
class NewEvents:
    """In order of time. Known users and items keep their nums, and new ones follow."""

    rows: pa.Table  # typed and named as by `event_columns`
    ids: dict[Owner, pa.Array]  # all users' and items', by num
    nums: dict[Owner, np.ndarray]  # [events] each
    columns: dict[str, np.ndarray]  # of an `EventLog`, [events] each

    @classmethod
    def of(cls, bundle: Bundle, rows: pa.Table, known: Mapping[Owner, pa.Array], source: str) -> "NewEvents":
        """From rows of the file `source`. `known` has the bundle's ids, and perhaps further ones."""
        ids, nums = {}, {}
        for owner, feature in bundle.ids.items():
            ids[owner], nums[owner] = numbered(Entities(known[owner], {}), whole(rows[feature.name]))
        item_nums = {"item_nums": nums["items"]} if "items" in nums else {}
        return cls(rows, ids, nums, log_columns(bundle, rows, source) | item_nums)

    def take(self, places: np.ndarray) -> "NewEvents":
        """The events at these places."""
        nums, columns = ({name: own[places] for name, own in each.items()} for each in (self.nums, self.columns))
        return NewEvents(self.rows.take(places), self.ids, nums, columns)  # type: ignore[arg-type]

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def pairs(self) -> np.ndarray:
        """[events], as `EventLog.pairs`."""
        return self.nums["users"].astype(np.int64) << 32 | self.nums["items"]


def log_columns(bundle: Bundle, rows: pa.Table, source: str) -> dict[str, np.ndarray]:
    """What an `EventLog` holds of typed events, but for their items."""
    job, weights = bundle.job, event_weights(bundle.job, rows, source)
    weights /= np.float32(bundle.retrieval.weight_scale if bundle.can_recommend else 1)
    columns = {"weights": weights, "liked": weights > 0, "targets": are_targets(job, rows, source)}
    if job.events.time:
        columns["times"] = rows[TIME].to_numpy()
    if label := job.positive_label:
        values = whole(rows[label.output])
        columns["labels"] = ((2 * label_values(label, values) - 1) * are_labelled(label, values)).astype(np.int8)
    if job.events.session:
        columns["sessions"] = hash_ids(whole(rows[SESSION])).astype(np.uint32)
    return columns


def numbered(known: Entities, ids: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The known ids and then the new ones, and the num of each of `ids`."""
    nums = known.nums_of(ids).astype(np.int32)
    new = ids.filter(pa.array(nums < 0, pa.bool_())).dictionary_encode()
    nums[nums < 0] = len(known) + new.indices.to_numpy()
    return pa.concat_arrays([known.ids, new.dictionary]), nums


def are_new(bundle: Bundle, events: NewEvents, trusted: bool, dropped: Counter[str]) -> np.ndarray:
    """[events]: those that training would have kept, and that the bundle lacks. The others are added to `dropped`."""
    job, log, kept, tests = bundle.job, stored_log(bundle), np.ones(len(events), bool), {}
    if job.events.window and len(events):
        start = _window_start(bundle, events)
        tests["older than the window"] = events.columns["times"] < start
        times = None if trusted or log is None else log.times
        if times is not None and (times < start).mean() > 0.5 > len(events) / len(times):
            raise InputError(
                f"These {len(events):,} events go up to {moment_text(int(events.columns['times'].max()))}, so most of "
                "the bundle's would leave `events.window`. Correct their times, train again, or pass --trust-events."
            )
    held = np.zeros(len(events), bool)
    if log is not None:
        held = _are_in_the_log(log, events) | matches_inexact_event(log, events.pairs, events.columns)
    if (recent := recent_events(bundle)) is not None and bundle.point_in_time:
        # Two events may differ only in what an aggregate reads, which the log does not have.
        are_counted = events.columns["times"] >= oldest_counted(job, bundle.point_in_time.newest)
        held[are_counted] = _are_among(digests_of(job, events.rows)["digest"].to_numpy(), recent["digest"].to_numpy())[
            are_counted
        ]
        tests |= {"older than every aggregate's window": ~are_counted} if log is None else {}
    tests["already in the bundle"] = held
    if job.events.drop_repeats and log is not None:
        tests["repeat of an earlier event"] = _are_repeats(log, events)
    tests["left out of training by `min_events`"] = _were_too_rare(bundle, events)
    for reason, failed in tests.items():
        dropped[reason] += int((kept & failed).sum())
        kept &= ~failed
    return kept


def stored_log(bundle: Bundle) -> EventLog | None:
    """Only a job with users and items has one."""
    return bundle.entities["users"].log if len(bundle.entities) == 2 else None


def recent_events(bundle: Bundle) -> pa.Table | None:
    """As `digests_of` gives them, if the bundle has any."""
    return bundle.files.table(f"{FOLDER}/{RECENT_FILE}") if bundle.files.has(f"{FOLDER}/{RECENT_FILE}") else None


def log_with(bundle: Bundle, events: NewEvents) -> EventLog | None:
    """The log that training on the bundle's events and then these would have."""
    if (log := stored_log(bundle)) is None:
        return None
    log = log.merged(len(events.ids["users"]), events.nums["users"], events.columns)
    return trimmed(bundle.job, log, int(log.times.max()) if len(events) and log.times is not None else None)


def trimmed(job: Job, log: EventLog, newest: int | None) -> EventLog:
    """What the job's `window` and `drop_repeats` leave of a log, once there is an event at the time `newest`."""
    if job.events.window and newest is not None and log.times is not None:
        log = log.where(log.times >= start_of(job.events.window, newest + 1))
    if job.events.drop_repeats:  # A late event may be an earlier first.
        log = log.where(np.bincount(np.unique(log.pairs, return_index=True)[1], minlength=len(log.item_nums)) > 0)
    return log


def _window_start(bundle: Bundle, events: NewEvents) -> int:
    window = bundle.job.events.window
    assert window is not None
    return start_of(window, max(int(events.columns["times"].max()), *(time_span(bundle) or ())) + 1)


def time_span(bundle: Bundle) -> tuple[int, int] | None:
    """The first and the last time of the bundle's events."""
    log = stored_log(bundle)
    return known_times(bundle) if log is None or log.times is None else (int(log.times.min()), int(log.times.max()))


def _are_in_the_log(log: EventLog, events: NewEvents) -> np.ndarray:
    names, users = [name for name in log.columns if name in events.columns], events.nums["users"]
    held = log.take(known := np.unique(users[users < len(log)]))
    new = _digests(users, [events.columns[name].astype(log.columns[name].dtype) for name in names])
    return _are_among(new, _digests(known[held.rows], [held.columns[name] for name in names]))


def _are_among(new: np.ndarray, held: np.ndarray) -> np.ndarray:
    """Events that are alike are told apart by their count, so a file that has grown adds only its new ones."""
    held, order = np.sort(held), new.argsort(kind="stable")
    earlier_alike = np.empty(len(new), np.int64)
    earlier_alike[order] = np.arange(len(new)) - new[order].searchsorted(new[order])
    return earlier_alike < held.searchsorted(new, "right") - held.searchsorted(new)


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


def _trained_until(bundle: Bundle) -> int | None:
    """An update moves the end of `times`, and first notes where it was."""
    data = bundle.files.json(layout.METRICS).get("data", {})
    return data.get("trained_until", data.get("times", [None])[-1])


def _were_too_rare(bundle: Bundle, events: NewEvents) -> np.ndarray:
    """`min_events` holds only for the time that training had: a user's first events are what an update is for."""
    until = bundle.retrieval.trained_until if bundle.can_recommend else _trained_until(bundle)
    rare = np.zeros(len(events), bool)
    for owner, feature in bundle.ids.items() if until is not None and "times" in events.columns else ():
        if getattr(bundle.job, owner).min_events > 1:
            codes = bundle.encoder.encode(events.rows.select([feature.name]))[feature.name]
            rare |= bundle.encoder.unknown(feature.name, codes) & (events.columns["times"] <= until)
    return rare
