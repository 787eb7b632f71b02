"""All that validation settles about a model's lists."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from tiercel.ranking.blend import TOWERS_ALONE
from tiercel.ranking.candidates import Weights
from tiercel.signals.interface import Options


@dataclass(frozen=True)
class Ordering:
    """Plain values, which a bundle stores as JSON."""

    weights: Weights = field(default_factory=lambda: TOWERS_ALONE)  # of the blend, the towers first
    options: Mapping[str, Options] = field(default_factory=dict)  # by signal
    fallback: str = "popularity"  # the list that serves users of whom nothing is known
    rerank_weight: float = 0.0
    context_weight: float = 0.0  # the ranker's weight in a request that gives a context
    basket_weights: Weights | None = None  # of the blend that completes baskets, for a job with sessions
    # Where the usual list holds both, the weights for a list of `new` items alone and for one of `repeats`.
    by_novelty: Mapping[str, Weights] = field(default_factory=dict)
