"""Making the lists that a bundle stores, so that the commonest request is a look-up and not a scan."""

from collections.abc import Sequence

import numpy as np

from tiercel.bundle import layout
from tiercel.bundle.contents import Bundle
from tiercel.bundle.writing import add_arrays
from tiercel.progress import step
from tiercel.recommend.caps import Ranked
from tiercel.recommend.from_bundle import is_rescored, recommend_in_parts
from tiercel.recommend.pipeline import ListOptions
from tiercel.recommend.requested_users import RequestedUsers
from tiercel.signals.interface import users_for_all_cores

# Each is about a minute's work for one worker, however large the log is.
MOST_MULTIPLICATIONS = 2 * 10**12
MOST_RESCORED_USERS = 100_000  # by a blend or a ranker


def store_ready_lists(bundle: Bundle) -> None:
    """Add them to a bundle that has just been written."""
    nums = users_to_list(bundle)
    add_lists(bundle, nums, [usual_lists(bundle, nums)])


def users_to_list(bundle: Bundle, workers: int = 1) -> np.ndarray:
    """Rising user_nums: all that so many workers can afford, and else those who were active last."""
    model, job = bundle.retrieval, bundle.job
    if (
        model.has_index  # An index's shorter list need not begin as its longer one does.
        or job.sessions_are_users  # Nobody asks for the list of a session that is over.
        # These lists change whenever a joined row begins or ends.
        or (model.ordering.rerank_weight and any(join.valid_from for join in job.events.joins.values()))
    ):
        return np.empty(0, np.int64)
    towers, log = model.blend.towers, model.users.log
    most = MOST_MULTIPLICATIONS * towers.search.relative_speed // towers.item_vectors.size  # type: ignore[union-attr]
    most = workers * (min(most, MOST_RESCORED_USERS) if is_rescored(bundle) else most)
    activity, active = np.where(log.lengths > 0, log.lengths, -np.inf), log.lengths > 0
    if log.times is not None:
        activity[active] = log.times[log.bounds[1:][active] - 1]
    return np.sort(np.argsort(-activity, kind="stable")[:most])


def usual_lists(bundle: Bundle, user_nums: np.ndarray) -> Ranked:
    """The item_nums and the scores to store for these users."""
    shape = len(user_nums), min(layout.READY_K, len(bundle.retrieval.items))
    item_nums, scores = np.empty(shape, np.int32), np.empty(shape, np.float32)
    size = users_for_all_cores()
    with step("Listing each user's top items", len(user_nums), "users") as advance:
        for start, lists in recommend_in_parts(bundle, RequestedUsers(user_nums), ListOptions(layout.READY_K), size):
            rows = slice(start, start + len(lists.personal))
            item_nums[rows], scores[rows] = lists.item_nums, lists.scores
            advance(len(lists.personal))
    return item_nums, scores


def add_lists(bundle: Bundle, user_nums: np.ndarray, parts: Sequence[Ranked]) -> None:
    """`parts` has the `usual_lists` of these users, end to end."""
    if len(user_nums):
        item_nums, scores = map(np.concatenate, zip(*parts, strict=True))
        some = {layout.READY_USERS: user_nums} if len(user_nums) < len(bundle.retrieval.users) else {}
        add_arrays(bundle.files.folder, {layout.READY_ITEMS: item_nums, layout.READY_SCORES: scores, **some})
