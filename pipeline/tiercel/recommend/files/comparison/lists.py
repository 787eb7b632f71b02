"""Two bundles' lists for the same users, against the same choices."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tiercel.bundle.contents import Bundle
from tiercel.encoding.list_columns import as_lists
from tiercel.evaluate.retrieval_metrics import K, Truth
from tiercel.progress import step
from tiercel.recommend.files.comparison.numbered_ids import SharedNumbering
from tiercel.recommend.files.comparison.paired import paired_difference
from tiercel.recommend.from_bundle import recommend_in_parts
from tiercel.recommend.pipeline import ListOptions
from tiercel.recommend.requested_users import RequestedUsers

USERS_AT_ONCE = 8_192
_GROUPS = {"warm": 2, "known_to_one": 1, "cold": 0}  # by how many of the bundles hold an event of the user


def compare_lists(
    bundles: Sequence[Bundle], users: SharedNumbering, items: SharedNumbering, pairs: np.ndarray
) -> dict[str, Any]:
    """`pairs` holds `user << 32 | item` in shared nums, for each positive event."""
    pairs = np.unique(pairs)
    user_nums, counts = np.unique(pairs >> 32, return_counts=True)
    chosen = as_lists((pairs & 0xFFFFFFFF).astype(np.int32), counts)
    own_nums = np.stack([users.own(side, user_nums) for side in range(2)])
    parts = []
    with step("Recommending", len(user_nums), "users") as advance:
        for start in range(0, len(user_nums), USERS_AT_ONCE):
            some = own_nums[:, start : start + USERS_AT_ONCE]
            parts.append(_judge_some(bundles, items, some, chosen.slice(start, USERS_AT_ONCE)))
            advance(some.shape[1])
    if not any(len(part["known_to"]) for part in parts):
        return {"users": 0}
    found = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def figures(members: np.ndarray) -> dict[str, Any]:
        values = {f"{name}@{K}": found[name][members] for name in ("ndcg", "recall")}
        measures = {name: paired_difference(own[:, 0], own[:, 1], True) for name, own in values.items()}
        return {"users": int(members.sum()), **measures}

    groups = {name: found["known_to"] == count for name, count in _GROUPS.items()}
    return {
        **figures(found["known_to"] >= 0),
        "by_user": {name: figures(members) for name, members in groups.items() if members.any()},
        **_changes(found["lists"][:, 0], found["lists"][:, 1], [len(shared) for shared in items.shared]),
    }


def _judge_some(
    bundles: Sequence[Bundle], items: SharedNumbering, own_nums: np.ndarray, chosen: pa.ListArray
) -> dict[str, np.ndarray]:
    """For the users with something to find: `ndcg` and `recall` [users, 2], `lists` [users, 2, K] and `known_to`."""
    count = own_nums.shape[1]
    lists, known_to, seen_rows, seen_items = np.full((count, 2, K), -1, np.int32), np.zeros(count, np.int8), [], []
    for side, bundle in enumerate(bundles):
        for start, part in recommend_in_parts(bundle, RequestedUsers(own_nums[side]), ListOptions(K)):
            rows, width = part.item_nums.shape
            shared = np.where(part.item_nums >= 0, items.shared[side][part.item_nums], -1)
            lists[start : start + rows, side, :width] = shared
        users_rows, item_nums = bundle.retrieval.users.seen(own_nums[side])
        known_to += np.bincount(users_rows, minlength=count) > 0
        seen_rows.append(users_rows)
        seen_items.append(items.shared[side][item_nums])
    seen = None
    # An item that either bundle may not recommend to a user counts for neither.
    if not all(bundle.job.retrieval and bundle.job.retrieval.include_seen for bundle in bundles):
        all_rows = np.concatenate(seen_rows)
        in_order = np.concatenate(seen_items)[all_rows.argsort(kind="stable")]
        seen = as_lists(in_order.astype(np.int32), np.bincount(all_rows, minlength=count))
    truth = Truth(chosen, seen)
    hits = [truth.hits(lists[:, side]) for side in range(2)]
    ndcg = np.stack([truth.ndcg(own, K) for own in hits], axis=1)
    recall = np.stack([own.sum(axis=1) / np.maximum(truth.sizes, 1) for own in hits], axis=1)
    found = {"ndcg": ndcg, "recall": recall, "lists": lists, "known_to": known_to}
    return {name: values[truth.sizes > 0] for name, values in found.items()}


def _changes(old: np.ndarray, new: np.ndarray, catalogues: list[int]) -> dict[str, Any]:
    """How wide the lists [users, K] reach, and how far they differ."""
    coverage = [len(np.unique(own[own >= 0])) / size for own, size in zip((old, new), catalogues, strict=True)]
    replaced = (new >= 0) & ~(new[:, :, None] == old[:, None, :]).any(axis=2)
    return {
        f"coverage@{K}": dict(zip(("old", "new"), coverage, strict=True)),
        "changed": {
            "items": float(replaced.sum() / max((new >= 0).sum(), 1)),
            "first_item": float(np.mean(old[:, 0] != new[:, 0])),
            "lists": float(np.mean((old != new).any(axis=1))),
        },
    }
