"""The two towers, with a prior for each item.

Training sees all periods mixed, so it cannot know what is rising now; and the best top ten leans on popularity
otherwise than the best likelihood does. So an item's vector is [tower, prior] and a user's [tower / temperature, 1],
and one dot product finds good candidates in any index.
"""

from collections.abc import Sequence
from dataclasses import asdict, astuple, dataclass
from functools import cached_property

import numpy as np

from tiercel.features.popularity import HALF_LIVES, Counts, shares
from tiercel.search.exact import Pairs, products_of
from tiercel.signals.interface import Arrays, Evidence, Networks, NetworkSignal, Options, Search, Shape, Source, Users
from tiercel.signals.trend import Trend
from tiercel.store.timelines import Timelines

TYPICAL_USERS = 512
_QUERIES_AT_ONCE = 64  # Their scores take about as much memory as the items' vectors.
_BASKET_VECTOR_LENGTH = 5.0  # about that of a user's


@dataclass(frozen=True)
class ItemPrior:
    """The weights of the prior's terms."""

    trend: float = 0.0  # of the log of current over expected popularity
    popularity: float = 0.0  # of the log of overall popularity
    half_life: float = HALF_LIVES[0]  # the shortest that "current" takes in, as a share of the events
    untrained: float = 0.0  # added to items that had no training row


class Towers(NetworkSignal):
    """Its features are the towers' product and the item's prior.

    Training gives it `trained_counts` [items], the positive rows of each, and the vectors of some `typical_users`.
    """

    name = "towers"
    user_network, item_network = "query", "item"
    most_candidates = 100
    default_weights = (0.6, 0.6)

    @classmethod
    def applies(cls, shape: Shape) -> bool:
        return True

    @classmethod
    def options(cls, shape: Shape, counts: Counts) -> Sequence[Options]:
        """A few priors that span the range."""
        switches, priors = shape.section.signals, [ItemPrior()]
        if shape.has_periods and switches.trend:
            priors = [ItemPrior(trend=1.0), *priors, ItemPrior(trend=1.5, popularity=0.5)]
        return [asdict(prior) for prior in priors if switches.popularity or not prior.popularity]

    @classmethod
    def fit(cls, source: Source, options: Options) -> "Towers":
        networks = source.networks[cls.name]
        return cls._of(networks.arrays, networks, source.counts, ItemPrior(**options))

    def advance(self, source: Source) -> "Towers":
        return self._of(self.arrays, source.networks[self.name], source.counts, self.prior)

    @classmethod
    def _of(cls, arrays: Arrays, networks: Networks, counts: Counts, prior: ItemPrior) -> "Towers":
        embeddings, typical = networks.items(), arrays["typical_users"]
        trained = np.pad(arrays["trained_counts"], (0, len(embeddings) - len(arrays["trained_counts"])))
        state = {
            "item_vectors": np.pad(embeddings, [(0, 0), (0, 1)]),
            "trained_counts": trained,
            "typical_users": typical,
            "expected_counts": expected_counts(trained, typical, embeddings),
        }
        return cls(state, networks).with_prior(counts, prior)

    def with_prior(self, counts: Counts, prior: ItemPrior) -> "Towers":
        """The same towers, with this prior."""
        terms = self.weighed_terms(counts, prior)
        vectors = np.array(self.item_vectors, np.float32)
        vectors[:, -1] = sum(terms.values())
        changed = {
            "item_vectors": vectors,
            "trend": terms["trend"].astype(np.float32),
            "prior": np.array(astuple(prior)),
        }
        return Towers(self.arrays | changed, self.networks)

    def weighed_terms(self, counts: Counts, prior: ItemPrior) -> dict[str, np.ndarray]:
        """[items] each. The prior is their sum."""
        return {name: getattr(prior, name) * own for name, own in self.terms(counts, prior.half_life).items()}

    def terms(self, counts: Counts, half_life: float) -> dict[str, np.ndarray]:
        """What the prior weighs, [items] each. The trend is measured against what the towers already expect."""
        return {
            "trend": np.log(counts.current_shares(half_life) / shares(self.arrays["expected_counts"])),
            "popularity": np.log1p(counts.choices),
            "untrained": (self.arrays["trained_counts"] == 0).astype(np.float64),
        }

    @property
    def prior(self) -> ItemPrior:
        """The one that `item_vectors` end with."""
        return ItemPrior(*self.arrays["prior"].tolist())

    @property
    def embeddings(self) -> np.ndarray:
        return self.item_vectors[:, :-1]

    @cached_property
    def search(self) -> Search:
        """Over `item_vectors`."""
        search = self.networks.search(self.item_vectors)
        assert search is not None
        return search

    def encode(self, users: Users) -> np.ndarray:
        return self.networks.users(users.features)

    def as_users(self, baskets: Timelines) -> Users:
        """A basket's vector points to the middle of its items' embeddings."""
        sums = np.zeros((len(baskets), self.item_vectors.shape[1]), np.float32)
        np.add.at(sums, baskets.rows, self.item_vectors[baskets.item_nums])
        sums *= _BASKET_VECTOR_LENGTH / np.maximum(np.linalg.norm(sums[:, :-1], axis=1, keepdims=True), 1e-6)
        sums[:, -1] = 1
        return Users(baskets, vectors={self.name: sums})

    def evidence(self, users: Users) -> Evidence:
        return _TowerEvidence(self, users.vectors[self.name])

    def reasons(self, part: np.ndarray, weights: Sequence[float], item_nums: np.ndarray) -> dict[str, np.ndarray]:
        return {Trend.reason: weights[1] * self.arrays["trend"][item_nums]}


class _TowerEvidence(Evidence):
    def __init__(self, towers: Towers, vectors: np.ndarray) -> None:
        self._towers, self._vectors = towers, vectors

    def candidates(self, count: int, barred: Pairs, allowed: np.ndarray | None) -> np.ndarray:
        return self._towers.search.search(self._vectors, count, barred, allowed)[0]

    def features(self, item_nums: np.ndarray) -> np.ndarray:
        items = self._towers.item_vectors
        prior = items[item_nums, -1]
        return np.stack([products_of(self._vectors, items, item_nums) - prior, prior], axis=2)


def expected_counts(trained_counts: np.ndarray, queries: np.ndarray, items: np.ndarray) -> np.ndarray:
    """An item's training count or, if it has none, the count that its scores for some typical `queries` imply.

    An untrained item scores as a typical one does, and not as one that nobody chose.
    """
    trained, chances = trained_counts > 0, np.zeros(len(items))
    if trained.all() or not len(queries):
        return trained_counts
    for start in range(0, len(queries), _QUERIES_AT_ONCE):
        scores = queries[start : start + _QUERIES_AT_ONCE] @ items.T
        scores -= scores.max(axis=1, keepdims=True)
        odds = np.exp(scores, out=scores)
        chances += 1 / np.maximum(odds @ trained.astype(np.float32), 1e-12) @ odds
    return np.where(trained, trained_counts, chances / len(queries) * trained_counts.sum())
