"""Whom to recommend for: known users, and what the caller says about them or about new ones."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tiercel.bundle.contents import Bundle
from tiercel.encoding.list_columns import lengths_of, pad_rows, whole
from tiercel.errors import InputError
from tiercel.features.registry import look_up_all
from tiercel.job.features import Feature
from tiercel.ranking.reranker import Encoded
from tiercel.recommend.pipeline import Queries
from tiercel.recommend.scoring import overwrite, stored
from tiercel.signals.interface import Users
from tiercel.store.event_log import EventLog
from tiercel.store.timelines import Timelines

RECENT_ITEMS = "recent_items"


@dataclass(frozen=True)
class RequestedUsers:
    """The users that a caller asks about."""

    nums: np.ndarray  # -1 for a user whom the bundle does not know
    details: pa.Table | None = None  # typed user features and `recent_items`; a null says nothing

    def slice(self, start: int, rows: int) -> "RequestedUsers":
        """Up to `rows` consecutive users."""
        return RequestedUsers(
            self.nums[start : start + rows], None if self.details is None else self.details.slice(start, rows)
        )

    def filter(self, kept: np.ndarray) -> "RequestedUsers":
        """The users that a mask [users] keeps."""
        return RequestedUsers(self.nums[kept], None if self.details is None else self.details.filter(pa.array(kept)))


@dataclass(frozen=True)
class DescribedUsers:
    """Requested users, as the bundle and the caller know them together."""

    nums: np.ndarray
    log: EventLog
    features: Encoded  # empty if nothing needs them
    are_changed: np.ndarray  # [users]: whether the caller said more than the bundle holds

    def filter(self, kept: np.ndarray) -> "DescribedUsers":
        """The users that a mask [users] keeps."""
        features = {name: values[kept] for name, values in self.features.items()}
        return DescribedUsers(self.nums[kept], self.log.take(np.flatnonzero(kept)), features, self.are_changed[kept])


def item_lists(bundle: Bundle) -> list[Feature]:
    """The features that recent items go into: the derived history, or else the job's own lists of items."""
    item_id = bundle.ids["items"].name
    lists = [f for f in bundle.features_in("users") if f.kind == "multi_hot" and f.vocabulary == item_id]
    return [feature for feature in lists if feature.role != "feature"] or lists


def describe(bundle: Bundle, users: RequestedUsers, with_features: bool = False) -> DescribedUsers:
    """Recent items are further events of their user. Their label is not known."""
    nums, details = users.nums, users.details
    log, are_changed = bundle.retrieval.users.log.take(nums), np.zeros(len(nums), bool)
    features = stored(bundle, "users", nums) if with_features or details is not None else {}
    features |= {name: keys[nums] for name, keys in bundle.entity_keys["users"].items() if features}
    if details is None:
        return DescribedUsers(nums, log, features, are_changed)
    before = {name: values.copy() for name, values in features.items()}
    for name in features.keys() & set(details.column_names):
        given = whole(details[name]).is_valid().to_numpy(zero_copy_only=False)
        overwrite(bundle, features, details, name, given)
        if features[name].ndim == 1:
            are_changed |= given & (nums < 0)  # a value may happen to be encoded as a null is
    if RECENT_ITEMS in details.column_names:
        earlier, log = log, _with_recent_items(bundle, log, features, whole(details[RECENT_ITEMS]))
        are_changed |= log.lengths > earlier.lengths
    for name, values in features.items():
        are_changed |= (values != before[name]).reshape(len(values), -1).any(axis=1)
    return DescribedUsers(nums, log, features, are_changed)


def queries_of(bundle: Bundle, users: DescribedUsers, novelty: str | None) -> Queries:
    """The networks run only for the users whose stored vectors do not hold."""
    model, nums = bundle.retrieval, users.nums
    vectors = {name: own[nums] * (nums >= 0)[:, None] for name, own in model.user_vectors.items()}
    timelines = users.log.timelines() if len(model.signals) > 1 else EventLog.empty(len(nums))
    known = model.blend.encoded(Users(timelines, users.features, vectors), np.flatnonzero(users.are_changed))
    return Queries.of(bundle.job, users.log, known, users.are_changed | (nums >= 0), novelty)


def follow_events(bundle: Bundle, features: Encoded, earlier: EventLog, later: EventLog) -> None:
    """Bring the derived `features` from one state of their users' events to another.

    A value that those changes do not touch stays as it is stored, since a migrated log may be inexact.
    """
    before, after = (look_up_all(bundle.features, log, bundle.item_codes) for log in (earlier, later))
    for name, values in after.items():
        differs = (values != before[name]).any(axis=1)
        features[name][differs] = values[differs]


def _with_recent_items(bundle: Bundle, log: EventLog, features: Encoded, lists: pa.Array) -> EventLog:
    """Ids that the bundle does not know are left out. `features` are changed in place."""
    model, rows = bundle.retrieval, np.arange(len(lists)).repeat(lengths_of(lists))
    if not len(rows):
        return log
    if not (targets := item_lists(bundle)):
        raise InputError(
            f"This model has no history, so it cannot use {RECENT_ITEMS}. Leave them out, or train with a history."
        )
    item_nums = model.items.nums_of(lists.flatten())
    known = item_nums >= 0
    later = log.continued(rows[known], item_nums[known], model.pace)
    follow_events(bundle, features, log, later)
    for name in (feature.name for feature in targets if feature.role == "feature"):
        vocabulary = bundle.encoder.vocabulary(name)
        codes = vocabulary.encode(lists.flatten())
        features[name] = _appended(features[name], rows, codes * (codes >= vocabulary.first_code))
    return later


def _appended(lists: np.ndarray, rows: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Padded `lists` of the job's own, with further codes at the end of the given rows. A code of 0 is none."""
    own = Timelines.of_events(len(lists), lists.nonzero()[0], item_nums=lists[lists != 0])
    both = own.with_events(rows[codes != 0], {"item_nums": codes[codes != 0]}).last(lists.shape[1])
    return pad_rows(both.item_nums, both.lengths, lists.shape[1])
