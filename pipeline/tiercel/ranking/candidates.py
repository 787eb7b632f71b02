"""The table of some users' candidates and their features."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tiercel.evaluate.retrieval_metrics import K

Weights = Mapping[str, Sequence[float]]  # for each part's features


@dataclass(frozen=True)
class Candidates:
    """The features come in named parts, such as one for each signal."""

    item_nums: np.ndarray  # [users, candidates], with -1 for an empty place
    features: Mapping[str, np.ndarray]  # each [users, candidates, features]

    @classmethod
    def joined(cls, parts: Sequence["Candidates"]) -> "Candidates":
        """The users of all the parts."""
        features = {name: _stacked([part.features[name] for part in parts]) for name in parts[0].features}
        return cls(_stacked([part.item_nums for part in parts], -1), features)

    def take(self, index: np.ndarray | tuple[np.ndarray, np.ndarray]) -> "Candidates":
        """Some users, or some places of each."""
        return Candidates(self.item_nums[index], {name: own[index] for name, own in self.features.items()})

    def best_places(self, weights: Weights, k: int) -> np.ndarray:
        """[users, k]: where each user's first k by these weights are."""
        return np.argsort(-self.scores(weights), axis=1, kind="stable")[:, :k]

    def best(self, weights: Weights, k: int) -> "Candidates":
        """Each user's first k by these weights."""
        places = self.best_places(weights, k)
        return self.take((np.arange(len(places))[:, None], places))

    def scores(self, weights: Weights) -> np.ndarray:
        """[users, candidates]. Summed term by term, so that a user's do not depend on who else is there."""
        total = np.zeros(self.item_nums.shape, np.float32)
        for name, own in weights.items():
            for position, weight in enumerate(own):
                total += np.float32(weight) * self.features[name][:, :, position]
        return np.where(self.item_nums >= 0, total, np.float32(-np.inf))


@dataclass(frozen=True)
class Choices:
    """Candidates, and which of them were then chosen. It has only the rows that chose one, as others show no order."""

    candidates: Candidates
    gains: np.ndarray  # [rows, candidates]: what each would add to its row's NDCG in first place
    asked: int  # how many rows had something to find
    users: np.ndarray | None = None  # [rows], where a user may have several

    @classmethod
    def of(cls, candidates: Candidates, gains: np.ndarray, asked: int, users: np.ndarray | None = None) -> "Choices":
        """From any rows."""
        kept = gains.any(axis=1)
        return cls(candidates.take(kept), gains[kept], asked, None if users is None else users[kept])

    @classmethod
    def joined(cls, parts: Sequence["Choices"]) -> "Choices":
        """The users of all the parts."""
        candidates = Candidates.joined([part.candidates for part in parts])
        return cls(candidates, _stacked([part.gains for part in parts]), sum(part.asked for part in parts))

    @property
    def choosers(self) -> int:
        """How many users chose one of their candidates."""
        return len(self.gains if self.users is None else np.unique(self.users))

    def with_features(self, features: Mapping[str, np.ndarray]) -> "Choices":
        """The same candidates, described otherwise."""
        return Choices(Candidates(self.candidates.item_nums, features), self.gains, self.asked, self.users)

    def ndcg(self, weights: Weights) -> float:
        """The mean NDCG@10 of the lists that these weights give."""
        best = self.candidates.best_places(weights, K)
        found = np.take_along_axis(self.gains, best, axis=1) / np.log2(np.arange(best.shape[1]) + 2)
        return float(found.sum() / max(self.asked, 1))


def _stacked(arrays: Sequence[np.ndarray], filler: int = 0) -> np.ndarray:
    """The rows of all, where the narrower ones begin with `filler`."""
    width = max(array.shape[1] for array in arrays)
    whole, start = np.full((sum(map(len, arrays)), width, *arrays[0].shape[2:]), filler, arrays[0].dtype), 0
    for array in arrays:
        whole[start : start + len(array), width - array.shape[1] :] = array
        start += len(array)
    return whole
