"""The blend: each signal brings candidates, and a weighted sum of all their features orders them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from tiercel.features.seen import NO_PAIRS
from tiercel.ranking.candidates import Candidates, Weights
from tiercel.search.exact import Pairs
from tiercel.search.limits import Limits, as_table, best_of
from tiercel.signals.interface import Evidence, NetworkSignal, Signal, Users
from tiercel.signals.towers import Towers
from tiercel.threads import in_threads

TOWERS_ALONE: Weights = {Towers.name: (1.0, 1.0)}


@dataclass(frozen=True)
class Blend:
    """The first of `signals` is the towers. Alone, they need no table: their order is that of a search."""

    signals: Sequence[Signal]
    weights: Weights = field(default_factory=lambda: TOWERS_ALONE)
    by_novelty: Mapping[str, Weights] = field(default_factory=dict)

    def for_list(self, novelty: str | None) -> "Blend":
        """With the weights that were fitted for such a list, if it has its own."""
        return replace(self, weights=self.by_novelty[novelty]) if novelty and novelty in self.by_novelty else self

    @property
    def towers(self) -> Towers:
        """The signal that can score every item."""
        assert isinstance(self.signals[0], Towers)
        return self.signals[0]

    @property
    def items(self) -> int:
        """The size of the catalogue."""
        return len(self.towers.item_vectors)

    @property
    def with_networks(self) -> list[NetworkSignal]:
        """The signals that need a vector for each user."""
        return [signal for signal in self.signals if isinstance(signal, NetworkSignal)]

    def encoded(self, users: Users, rows: np.ndarray | None = None) -> Users:
        """The users with every network's vectors. With `rows`, only the users at those positions get new ones."""
        if rows is None:
            return replace(users, vectors={signal.name: signal.encode(users) for signal in self.with_networks})
        if not len(rows):
            return users
        vectors = {name: own.copy() for name, own in users.vectors.items()}
        for name, own in self.encoded(users.take(rows)).vectors.items():
            vectors[name][rows] = own
        return replace(users, vectors=vectors)

    def search(self, users: Users, k: int, limits: Limits) -> tuple[np.ndarray, np.ndarray]:
        """item_nums and scores, [users, k] each, ending in -1 where a list is shorter."""
        by_towers = partial(self.towers.search.search, users.vectors[Towers.name], k, limits.barred, limits.allowed)
        if len(self.signals) == 1 and limits.only is None:
            return by_towers()
        nums, scores = np.full((len(users), k), -1, np.int32), np.full((len(users), k), -np.inf, np.float32)
        for rows, candidates in self.candidates(users, limits):
            nums[rows], scores[rows] = best_of(candidates.item_nums, candidates.scores(self.weights), k)
        if k > Towers.most_candidates and limits.only is None:
            _extend(nums, scores, *by_towers())
        return nums, scores

    def candidates(self, users: Users, limits: Limits) -> Iterator[tuple[slice, Candidates]]:
        """Those of a bounded number of users at a time. They are the same however long a list is wanted."""
        listed = limits.listed()

        def of_part(part: tuple[slice, Users, Pairs]) -> tuple[slice, Candidates]:
            rows, some, own_barred = part
            evidence = self._evidence(some)
            if listed is None:
                counts = {signal.name: min(signal.most_candidates, self.items) for signal in self.signals}
                found = [own.candidates(counts[name], own_barred, limits.allowed) for name, own in evidence.items()]
            else:
                found = [as_table(listed.take(np.arange(rows.start, rows.stop)))]
            return rows, _table(evidence, _distinct(np.hstack(found)))

        return in_threads(of_part, list(users.in_parts(limits.barred)))

    def parts(self, users: Users, item_nums: np.ndarray) -> np.ndarray:
        """[users, candidates, signals]: what each signal adds to the scores of any `item_nums`."""
        parts = np.zeros((*item_nums.shape, len(self.weights)), np.float32)
        for rows, some, _ in users.in_parts(NO_PAIRS):
            table = _table(self._evidence(some), item_nums[rows])
            parts[rows] = np.stack([table.scores({name: own}) for name, own in self.weights.items()], axis=2)
        return np.where(item_nums[:, :, None] >= 0, parts, np.float32(0))

    def _evidence(self, users: Users) -> dict[str, Evidence]:
        return {signal.name: signal.evidence(users) for signal in self.signals}


def _table(evidence: Mapping[str, Evidence], item_nums: np.ndarray) -> Candidates:
    return Candidates(item_nums, {name: each.features(item_nums) for name, each in evidence.items()})


def _extend(nums: np.ndarray, scores: np.ndarray, further: np.ndarray, further_scores: np.ndarray) -> None:
    """After its candidates, a long list goes on in the towers' order and with their gaps."""
    for row in np.flatnonzero((nums[:, -1] < 0) & (further[:, Towers.most_candidates] >= 0)):
        filled = np.count_nonzero(nums[row] >= 0)
        new = np.flatnonzero(~np.isin(further[row], nums[row]))[: nums.shape[1] - filled]
        gaps = np.minimum(further_scores[row, new] - further_scores[row, Towers.most_candidates - 1], 0)
        nums[row, filled : filled + len(new)] = further[row, new]
        scores[row, filled : filled + len(new)] = scores[row, filled - 1] + gaps


def _distinct(nums: np.ndarray) -> np.ndarray:
    """Each row's distinct item_nums, rising, after a -1 for each empty place."""
    nums.sort(axis=1)
    nums[:, 1:][nums[:, 1:] == nums[:, :-1]] = -1
    nums.sort(axis=1)
    return nums[:, -max((nums >= 0).sum(axis=1).max(), 1) :]
