"""Sessions and baskets: each stays in one split, and one that stands for a user is judged on a part of itself."""

import numpy as np

from tiercel.prepare.events.by_user import ByUser
from tiercel.prepare.events.user_block import UserBlock


def first_events(block: UserBlock, by_split: bool = False) -> np.ndarray:
    """For each event, the position of its session's first. No two users share one. An event with none is alone."""
    sessions = block.events["session"]
    keys = np.stack([sessions.view(np.int64), block.user, block.split * by_split])
    order = np.lexsort(keys)
    opens = np.ones(len(order), bool)
    opens[1:] = np.diff(keys[:, order]).any(axis=0) | (sessions[order][1:] == 0)
    firsts = np.empty(len(order), np.int64)
    firsts[order] = order[opens][opens.cumsum() - 1]
    return firsts


def keep_sessions_whole(by_user: ByUser) -> None:
    """Give each event the split of its session's first."""
    by_user.update("Keeping sessions whole", lambda block: ({"split": block.split[first_events(block)]}, None))


def are_mostly_baskets(by_user: ByUser) -> bool:
    """Where sessions stand for users: whether most of those with several events have them all at one time."""

    def count(block: UserBlock) -> tuple[int, int]:
        has_several = np.diff(block.bounds) > 1
        return int((has_several & ~_are_ordered(block)).sum()), int(has_several.sum())

    baskets, several = np.sum(by_user.map("Looking at sessions", count), axis=0).tolist()
    return baskets > several / 2


def with_known_starts(block: UserBlock, split: int) -> np.ndarray:
    """The events' splits as if the start of each session of `split` had come before it. The rest is to be found.

    An ordered session is cut at a seeded time. A basket gives away a seeded share of its items.
    """
    user, starts, pairs = block.user, block.bounds[block.user], block.pairs
    draws = block.draws()[user]
    events = np.diff(block.bounds)[user]
    cuts = block.tie_start[np.minimum(starts + 1 + (draws * (events - 1)).astype(int), starts + events - 1)]
    first_pairs = block.bounds_of(pairs.user)
    known_items = 1 + (draws * (np.diff(first_pairs)[user] - 1)).astype(int)
    in_basket = pairs.of_event - first_pairs[user] < known_items
    is_known = np.where(_are_ordered(block)[user], block.tie_start < np.maximum(cuts, starts + 1), in_basket)
    has_earlier = np.bincount(user, block.split < split, block.users) > 0
    return block.split - (is_known & (block.split == split) & ~has_earlier[user])


def _are_ordered(block: UserBlock) -> np.ndarray:
    """[users]: whether their events have more than one time."""
    is_later = (block.tie_start > block.bounds[block.user]) & block.timed
    return np.bincount(block.user, is_later, block.users) > 0
