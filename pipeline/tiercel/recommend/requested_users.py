"""Whom to recommend for: known users, and what the caller says about them or about new ones."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tiercel.bundle.contents import Bundle
from tiercel.encoding.list_columns import lengths_of, pad_rows, ranges, whole
from tiercel.errors import InputError
from tiercel.job.features import Feature
from tiercel.recommend.pipeline import Encoded
from tiercel.recommend.scoring import overwrite, stored
from tiercel.search.exact import Pairs
from tiercel.signals.interface import Histories
from tiercel.store.timelines import LONGEST_TIMELINE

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


def item_lists(bundle: Bundle) -> list[Feature]:
    """The features that recent items go into: the built history, or else the job's own lists of items."""
    item_id = bundle.ids["items"].name
    lists = [f for f in bundle.features_in("users") if f.kind == "multi_hot" and f.vocabulary == item_id]
    return [feature for feature in lists if feature.role == "history"] or lists


def recent_pairs(bundle: Bundle, users: RequestedUsers) -> Pairs | None:
    """The item_nums of each user's recent items, if any were given."""
    if users.details is None or RECENT_ITEMS not in users.details.column_names:
        return None
    lists = whole(users.details[RECENT_ITEMS])
    return np.arange(len(lists)).repeat(lengths_of(lists)), bundle.retrieval.items.nums_of(lists.flatten())


def histories_of(bundle: Bundle, nums: np.ndarray, recent: Pairs | None) -> Histories | None:
    """What the signals know of these users. Their `recent` items are taken for one more basket, after a usual wait."""
    signals = bundle.retrieval.stored
    if signals is None or not signals.for_users.signals:
        return None
    histories = signals.histories.take(nums)
    if recent is None or not (known := recent[1] >= 0).any():
        return histories
    repeats, sequence = signals.for_users.named("repeats"), signals.for_users.named("sequence")
    wait = int(repeats.arrays["gap"][0]) if repeats else 1
    timelines = histories.timelines.continued(recent[0][known], recent[1][known], wait).last(LONGEST_TIMELINE)
    if sequence and histories.encoded is not None:
        changed, items = np.unique(recent[0][known]), sequence.arrays["item_vectors"]
        histories.encoded[changed] = bundle.sequence_encoder.user_vectors(timelines.take(changed), items)
    return Histories(timelines, histories.encoded)


def encode_users(bundle: Bundle, users: RequestedUsers) -> tuple[Encoded, np.ndarray]:
    """The users' encoded features, and for whom they say more than the bundle does."""
    encoded = stored(bundle, "users", users.nums)
    described = np.zeros(len(users.nums), bool)
    if (details := users.details) is None:
        return encoded, described
    before = {name: values.copy() for name, values in encoded.items()}
    for name in encoded.keys() & set(details.column_names):
        given = whole(details[name]).is_valid().to_numpy(zero_copy_only=False)
        overwrite(bundle, encoded, details, name, given)
        if encoded[name].ndim == 1:
            described |= given & (users.nums < 0)  # a value may happen to be encoded as a null is
    if RECENT_ITEMS in details.column_names:
        add_recent_items(bundle, encoded, whole(details[RECENT_ITEMS]))
    for name, values in encoded.items():
        described |= (values != before[name]).reshape(len(values), -1).any(axis=1)
    return encoded, described


def add_recent_items(bundle: Bundle, encoded: Encoded, lists: pa.Array) -> None:
    """Items that training never met are left out: they would only blur the history."""
    lengths = lengths_of(lists)
    if not lengths.any():
        return
    features = item_lists(bundle)
    if not features:
        raise InputError(
            f"This model has no history, so it cannot use {RECENT_ITEMS}. Leave them out, or train with a history."
        )
    vocabulary = bundle.encoder.vocabulary(bundle.ids["items"].name)
    codes = vocabulary.encode(lists.flatten())
    known = codes >= vocabulary.first_code
    new_rows, new_codes = np.arange(len(lists)).repeat(lengths)[known], codes[known]
    for feature in features:
        old = encoded[feature.name]
        rows = np.concatenate([old.nonzero()[0], new_rows])
        values = np.concatenate([old[old != 0], new_codes])
        totals = np.bincount(rows, minlength=len(old))
        kept = np.minimum(totals, old.shape[1])
        newest = values[rows.argsort(kind="stable")][ranges(totals.cumsum() - kept, kept)]
        encoded[feature.name] = pad_rows(newest, kept, old.shape[1])
