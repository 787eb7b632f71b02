"""Each known user's usual list, worked out at export, so that the commonest request is a look-up and not a scan."""

from pathlib import Path

import numpy as np

from tiercel.bundle import layout
from tiercel.bundle.audience import Audience
from tiercel.bundle.contents import Bundle
from tiercel.bundle.recommending import Choice, Lists, recommend_in_parts
from tiercel.progress import step

READY_K = 20
# Past these, the lists would add minutes to an export; every request is then scanned.
MAX_MULTIPLICATIONS = 2 * 10**12
MAX_RERANKED_USERS = 200_000


def write_ready_lists(bundle: Bundle, folder: Path) -> None:
    model = bundle.retrieval
    users = len(model.users)
    too_costly = users * model.item_vectors.size > MAX_MULTIPLICATIONS or (
        model.rerank_weight and users > MAX_RERANKED_USERS
    )
    if too_costly or model.index_record:  # an index's shorter list need not begin as its longer one does
        return
    shape = users, min(READY_K, len(model.items))
    item_nums, scores = np.empty(shape, np.int32), np.empty(shape, np.float32)
    with step("Listing each user's top items", users, "users") as advance:
        for start, lists in recommend_in_parts(bundle, Audience(np.arange(users)), Choice(READY_K)):
            rows = slice(start, start + len(lists.personal))
            item_nums[rows], scores[rows] = lists.item_nums, lists.scores
            advance(len(lists.personal))
    np.save(folder / layout.READY_ITEMS, item_nums)
    np.save(folder / layout.READY_SCORES, scores)


class ReadyLists:
    def __init__(self, bundle: Bundle) -> None:
        self._include_seen = bundle.retrieval.include_seen
        self._stored = bundle.files.has(layout.READY_ITEMS)
        if self._stored:
            self._item_nums, self._scores = map(bundle.files.array, (layout.READY_ITEMS, layout.READY_SCORES))

    def get(self, user_num: int, k: int, include_seen: bool | None) -> Lists | None:
        """What `recommend` would give with no other options, if that is stored."""
        if not self._stored or user_num < 0 or k > READY_K or include_seen not in (None, self._include_seen):
            return None
        return Lists(self._item_nums[user_num, None, :k], self._scores[user_num, None, :k], np.ones(1, bool))
