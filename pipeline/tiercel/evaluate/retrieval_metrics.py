"""Metrics of ranked lists against what users went on to choose, kept as sums over users, which add up."""

from collections import Counter
from collections.abc import Mapping
from copy import copy
from typing import Any

import numpy as np
import pyarrow as pa

from tiercel.evaluate.ranking_metrics import Z_95
from tiercel.features.seen import NEW, REPEATS

MODEL = "model"
K = 10
LEAST_USERS = 30  # for a verdict, or for any choice
CUTOFFS = (1, 2, 3, 5, 10, 20, 30, 50)
DEPTH = CUTOFFS[-1]
MEASURES = (f"recall@{K}", f"ndcg@{K}", f"mrr@{K}", f"hit_rate@{K}")
ACTIVITY_EDGES = (1, 5, 20, 100)
ACTIVITY_GROUPS = ("none", "1 to 4", "5 to 19", "20 to 99", "100 or more")
POPULARITY_GROUPS = ("top 1%", "next 9%", "the rest", "no earlier event")
_NDCG = 1
_FADING = 0.5


class Truth:
    """What each user of a batch chose. What they had `seen` is left out, or with `include_seen` told apart.

    Both are lists of item_nums. If they were chosen `in_order`, each gains half as much as the one before.
    """

    def __init__(
        self, chosen: pa.ListArray, seen: pa.ListArray | None, include_seen: bool = False, in_order: bool = False
    ) -> None:
        self._users, self.already_seen = len(chosen), 0
        self.by_novelty: dict[str, Truth] = {}
        listed = _pairs(chosen)
        pairs, self._turns = np.unique(listed), listed if in_order else None
        if seen is not None:
            repeated = np.isin(pairs, _pairs(seen))
            if include_seen:
                self.by_novelty = {REPEATS: copy(self)._of(pairs[repeated]), NEW: copy(self)._of(pairs[~repeated])}
            else:
                pairs, self.already_seen = pairs[~repeated], int(repeated.sum())
        self._of(pairs)

    def _of(self, pairs: np.ndarray) -> "Truth":
        self._pairs, self.item_nums = pairs, pairs & 0xFFFFFFFF
        self.sizes = np.bincount(pairs >> 32, minlength=self._users)
        return self

    def gains(self, item_nums: np.ndarray, users: slice) -> np.ndarray:
        """What each of these users' `item_nums` [users, any] would add to their NDCG@10 in first place."""
        if self._turns is not None and len(self._pairs):
            turns = self._turns[np.isin(self._turns, self._pairs)]
            shares = _FADING ** (np.arange(len(turns)) - (turns >> 32).searchsorted(turns >> 32))[turns.argsort()]
            places = self._places(item_nums, users.start)
            return (shares[places] * self.hits(item_nums, users.start)).astype(np.float32)
        ideal = np.cumsum(1 / np.log2(np.arange(K) + 2))[np.clip(self.sizes[users], 1, K) - 1]
        return (self.hits(item_nums, users.start) / ideal[:, None]).astype(np.float32)

    def hits(self, item_nums: np.ndarray, first_user: int = 0) -> np.ndarray:
        """Which places of the [users, k] lists hold a chosen item."""
        if not len(self._pairs):
            return np.zeros(item_nums.shape, bool)
        return self._pairs[self._places(item_nums, first_user)] == _listed_pairs(item_nums, first_user)

    def _places(self, item_nums: np.ndarray, first_user: int) -> np.ndarray:
        return np.searchsorted(self._pairs, _listed_pairs(item_nums, first_user)).clip(max=len(self._pairs) - 1)

    def ndcg(self, hits: np.ndarray, k: int) -> np.ndarray:
        """Each user's NDCG; 0 for a user with nothing to find."""
        discounts = 1 / np.log2(np.arange(k) + 2)
        return hits[:, :k] @ discounts[: hits.shape[1]] / np.cumsum(discounts)[np.clip(self.sizes, 1, k) - 1]


class RetrievalMetrics:
    """Judges the model's lists beside the baselines'. `popularity` counts each item's earlier events, of any type."""

    def __init__(self, popularity: np.ndarray) -> None:
        ranks = np.argsort(np.argsort(-popularity, kind="stable")) / max(np.count_nonzero(popularity), 1)
        self._item_groups = np.where(popularity > 0, np.digitize(ranks, (0.01, 0.1)), 3).astype(np.int8)
        self._sums: dict[tuple[str, ...], np.ndarray] = {}
        self._counts: Counter[str] = Counter()

    def add(self, lists: Mapping[str, np.ndarray], truth: Truth, cold: np.ndarray, activity: np.ndarray) -> None:
        """`lists` holds [users, DEPTH] item_nums for MODEL and each baseline; `activity` counts earlier items."""
        scored = truth.sizes > 0
        groups = {("all", ""): scored, ("by_user", "warm"): scored & ~cold, ("by_user", "cold"): scored & cold}
        levels = np.digitize(activity, ACTIVITY_EDGES)
        groups |= {("by_activity", name): scored & (levels == n) for n, name in enumerate(ACTIVITY_GROUPS)}
        self._counts.update(users_with_nothing_new=int((~scored).sum()), chosen_items_already_seen=truth.already_seen)
        self._add(("chosen",), np.bincount(self._item_groups[truth.item_nums], minlength=len(POPULARITY_GROUPS)))
        model_ndcg = truth.ndcg(truth.hits(lists[MODEL]), K)
        for system, item_nums in lists.items():
            hits = truth.hits(item_nums)
            values = _measures(truth, hits)
            for group, members in groups.items():
                self._add((system, *group), _moments(values[members]))
            self._add((system, "lead"), _moments((model_ndcg - values[:, _NDCG])[scored, None]))
            found = hits[scored] / truth.sizes[scored, None]
            self._add((system, "curve"), np.array([found[:, :k].sum() for k in CUTOFFS]))
            top = item_nums[scored, :K]
            self._add((system, "shown"), np.bincount(top[top >= 0], minlength=len(self._item_groups)))
            found_groups = self._item_groups[top[hits[scored, :K]]]
            self._add((system, "found"), np.bincount(found_groups, minlength=len(POPULARITY_GROUPS)))

    def add_alone(self, novelty: str, lists: Mapping[str, np.ndarray], truth: Truth) -> None:
        """Lists of new items or of repeats alone, for only those users of that `truth` who chose such an item."""
        for system, own in lists.items():
            item_nums = np.full((len(truth.sizes), own.shape[1]), -1)
            item_nums[truth.sizes > 0] = own
            self._add(
                (system, "by_novelty", novelty), _moments(_measures(truth, truth.hits(item_nums))[truth.sizes > 0])
            )

    def merge(self, other: "RetrievalMetrics") -> None:
        """Take in the users that another state has counted."""
        self._counts.update(other._counts)
        for key, sums in other._sums.items():
            self._add(key, sums)

    def result(self) -> dict[str, Any]:
        """The model's figures, with each baseline's under `baselines`; only counts if no user could be scored."""
        users = int(self._sums[MODEL, "all", ""][0, 0]) if self._sums else 0
        if not users:
            return {"users": 0, **self._counts}
        baselines = {}
        for name in dict.fromkeys(key[0] for key in self._sums if key[0] not in (MODEL, "chosen")):
            (lead,), ((low, high),) = _mean_and_interval(self._sums[name, "lead"])
            verdict = "unclear" if users < LEAST_USERS or low <= 0 <= high else "better" if low > 0 else "worse"
            baselines[name] = {**self._system(name), "lead": lead, "lead_interval": [low, high], "verdict": verdict}
        return {
            **self._system(MODEL),
            **self._counts,
            "cold_users": int(self._sums[MODEL, "by_user", "cold"][0, 0]),
            "chosen_items": int(self._sums["chosen",].sum()),
            "chosen_cold_items": int(self._sums["chosen",][-1]),
            "baselines": baselines,
            "best_baseline": min(baselines, key=lambda name: baselines[name]["lead"], default=None),
        }

    def _add(self, key: tuple[str, ...], sums: np.ndarray) -> None:
        self._sums[key] = self._sums.get(key, 0) + sums

    def _system(self, system: str) -> dict[str, Any]:
        result = _summary(self._sums[system, "all", ""])
        result[f"coverage@{K}"] = float(np.mean(self._sums[system, "shown"] > 0))
        result["recall_at"] = dict(
            zip(map(str, CUTOFFS), (self._sums[system, "curve"] / result["users"]).tolist(), strict=True)
        )
        slicings: dict[str, tuple[str, ...]] = {"by_user": ("warm", "cold"), "by_activity": ACTIVITY_GROUPS}
        if judged := tuple(name for name in (REPEATS, NEW) if (system, "by_novelty", name) in self._sums):
            slicings["by_novelty"] = judged
        for slicing, names in slicings.items():
            sums = {name: self._sums[system, slicing, name] for name in names}
            result[slicing] = {name: _summary(moments) for name, moments in sums.items() if moments[0, 0]}
        by_group = zip(
            POPULARITY_GROUPS, self._sums["chosen",].tolist(), self._sums[system, "found"].tolist(), strict=True
        )
        result["by_popularity"] = {
            name: {"chosen_items": chosen, f"recall@{K}": found / chosen} for name, chosen, found in by_group if chosen
        }
        return result


def _pairs(lists: pa.ListArray) -> np.ndarray:
    rows = np.repeat(np.arange(len(lists)), lists.value_lengths().fill_null(0).to_numpy())
    return rows << 32 | lists.flatten().to_numpy().astype(np.int64)


def _listed_pairs(item_nums: np.ndarray, first_user: int) -> np.ndarray:
    return np.arange(first_user, first_user + len(item_nums))[:, None] << 32 | item_nums


def _measures(truth: Truth, hits: np.ndarray) -> np.ndarray:
    """[users, MEASURES]"""
    top = hits[:, :K]
    any_hit = top.any(axis=1)
    recall = top.sum(axis=1) / np.maximum(truth.sizes, 1)
    return np.stack([recall, truth.ndcg(hits, K), any_hit / (top.argmax(axis=1) + 1), any_hit], axis=1)


def _moments(values: np.ndarray) -> np.ndarray:
    return np.stack([(values**power).sum(axis=0) for power in range(3)])


def _mean_and_interval(moments: np.ndarray) -> tuple[list[float], list[list[float]]]:
    """Normal 95% intervals over users. One user says nothing of the spread, so that interval is the widest."""
    count, total, squares = moments
    mean = total / count
    variance = np.maximum(squares / count - mean**2, 0) / np.maximum(count - 1, 1)
    margin = np.where(count > 1, Z_95 * np.sqrt(variance), 1)
    return mean.tolist(), np.stack([mean - margin, mean + margin], axis=1).tolist()


def _summary(moments: np.ndarray) -> dict[str, Any]:
    means, intervals = _mean_and_interval(moments)
    return {
        **dict(zip(MEASURES, means, strict=True)),
        "users": int(moments[0, 0]),
        "intervals": dict(zip(MEASURES, np.clip(intervals, 0, 1).tolist(), strict=True)),
    }
