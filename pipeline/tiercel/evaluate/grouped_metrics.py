"""How well a ranker orders the rows that compete with each other: one user's, and one request's."""

import numpy as np

from tiercel.encoding.hashing import mix
from tiercel.evaluate.ranking_metrics import counted_rows

MOST_ROWS = 1 << 21  # Beyond these, a sample of the groups stands for all.


class GroupedRows:
    """Rows of whole groups. A group has its say only if its labels differ, since any order suits the others."""

    def __init__(self, total_rows: int) -> None:
        self._stride = np.uint64(max(-(-total_rows // MOST_ROWS), 1))
        self._parts: list[tuple[np.ndarray, ...]] = []

    def add(self, groups: np.ndarray, labels: np.ndarray, scores: np.ndarray, weights: np.ndarray | None) -> None:
        """All are [rows]. `groups` are whole numbers."""
        weights = (mix(groups) % self._stride == 0) * (np.ones(len(groups)) if weights is None else weights)
        self._parts.append(counted_rows(groups.astype(np.uint64), labels, scores, weights=weights))

    def merge(self, other: "GroupedRows") -> None:
        """Take in another worker's rows."""
        self._parts += other._parts

    def auc(self) -> float | None:
        """GAUC: the mean of the groups' own AUCs, weighted by their rows."""
        groups, ties, labels, weights = self._ordered()
        positives, negatives = (np.bincount(ties, weights * own) for own in (labels > 0, labels <= 0))
        owners = groups[np.flatnonzero(np.diff(ties, prepend=-1))]
        all_positives, all_negatives = np.bincount(owners, positives), np.bincount(owners, negatives)
        ahead = positives.cumsum() - positives / 2 - (all_positives.cumsum() - all_positives)[owners]
        pairs = all_positives * all_negatives
        if not (judged := pairs > 0).any():
            return None
        aucs = np.bincount(owners, negatives * ahead)[judged] / pairs[judged]
        return float(np.average(aucs, weights=(all_positives + all_negatives)[judged]))

    def ndcg(self) -> float | None:
        """The mean over groups, with the label as the gain. Rows that tie share their places."""
        groups, ties, labels, weights = self._ordered()
        gains, firsts = np.maximum(labels, 0), np.flatnonzero(np.diff(groups, prepend=-1))
        discounts = 1 / np.log2(np.arange(len(groups)) - firsts[groups] + 2)
        found = np.bincount(groups, gains * (np.bincount(ties, discounts) / np.bincount(ties))[ties])
        ideal = gains[np.lexsort([-gains, groups])]
        if not (judged := np.bincount(groups, ideal != ideal[firsts[groups]]) > 0).any():
            return None
        sizes = np.bincount(groups, weights) / np.bincount(groups)
        return float(np.average(found[judged] / np.bincount(groups, ideal * discounts)[judged], weights=sizes[judged]))

    def _ordered(self) -> tuple[np.ndarray, ...]:
        """By group and then best first: the numbers of each row's group and of its tie, its label and its weight."""
        parts = self._parts or [(np.zeros(0),) * 4]
        groups, labels, scores, weights = (np.concatenate(own) for own in zip(*parts, strict=True))
        order = np.lexsort([-scores, groups])
        opens_group, opens_tie = (
            np.append(True, own[order][1:] != own[order][:-1])[: len(own)] for own in (groups, scores)
        )
        return opens_group.cumsum() - 1, (opens_group | opens_tie).cumsum() - 1, labels[order], weights[order]


class GroupedMetrics:
    """One label's `gauc` where rows have users, and its `request_ndcg` where they have sessions."""

    def __init__(self, kind: str, total_rows: int) -> None:
        self._is_binary, self._users, self._requests = (
            kind == "binary",
            GroupedRows(total_rows),
            GroupedRows(total_rows),
        )

    def add(
        self,
        labels: np.ndarray,
        scores: np.ndarray,
        users: np.ndarray | None,
        sessions: np.ndarray | None,
        weights: np.ndarray | None,
    ) -> None:
        """All are [rows]. A session of 0 is none."""
        if users is not None and self._is_binary:
            self._users.add(users, labels, scores, weights)
        if sessions is not None:
            self._requests.add(sessions, labels, scores, (sessions != 0) * (1.0 if weights is None else weights))

    def merge(self, other: "GroupedMetrics") -> None:
        """Take in another worker's rows."""
        self._users.merge(other._users)
        self._requests.merge(other._requests)

    def result(self) -> dict[str, float]:
        """A figure that no group can give is left out."""
        figures = {"gauc": self._users.auc(), "request_ndcg": self._requests.ndcg()}
        return {name: value for name, value in figures.items() if value is not None}
