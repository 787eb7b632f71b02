"""Which settings are searched, and over what ranges."""

from collections.abc import Collection
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution

from tiercel.job.schema import Job
from tiercel.tune.trials import Trial

Space = dict[str, BaseDistribution]  # by dotted key

_LEARNING_RATES = {"adagrad": (0.01, 0.5), "adam": (0.0003, 0.03), "sgd": (0.05, 2.0)}


def search_spaces(job: Job, first: Trial, fixed: Collection[str]) -> dict[str, Space]:
    """For each network that the first trial trained, in the order of training. The `fixed` keys are left out."""
    spaces = {}
    if job.retrieval and "retrieval" in first.figures:
        spaces["retrieval"] = _under("retrieval", _towers(first.derived["retrieval"]))
        if "sequence" in first.curves:
            spaces["sequence"] = _under("retrieval.sequence", _sequence_encoder())
    if job.ranking and "ranking" in first.figures:
        spaces["ranking"] = _under("ranking", _ranker(first.derived["ranking"], job.ranking.bottom is not None))
    free = {name: {key: space[key] for key in space if key not in fixed} for name, space in spaces.items()}
    return {name: space for name, space in free.items() if space}


def _under(section: str, space: Space) -> Space:
    return {f"{section}.{key}": distribution for key, distribution in space.items()}


def _any_model(derived: dict[str, Any]) -> Space:
    batch_size = derived["batch_size"]
    return {
        "learning_rate": FloatDistribution(*_LEARNING_RATES[derived["optimizer"]], log=True),
        "batch_size": CategoricalDistribution([(batch_size + 1) // 2, batch_size, batch_size * 2, batch_size * 4]),
    }


def _towers(derived: dict[str, Any]) -> Space:
    return _any_model(derived) | {
        "embedding_dim": CategoricalDistribution([32, 64, 128, 256]),
        "dropout": FloatDistribution(0.0, 0.5),
        "temperature": FloatDistribution(0.04, 0.4, log=True),
    }


def _sequence_encoder() -> Space:
    return {
        "learning_rate": FloatDistribution(0.001, 0.016, log=True),
        "embedding_dim": CategoricalDistribution([32, 64, 128]),
        "layers": CategoricalDistribution([1, 2, 3]),
        "dropout": FloatDistribution(0.1, 0.6),
    }


def _ranker(derived: dict[str, Any], has_bottom: bool) -> Space:
    space = _any_model(derived) | {"dropout": FloatDistribution(0.005, 0.3, log=True)}
    if not has_bottom:  # Its last layer fixes the embeddings' width.
        space["embedding_dim"] = CategoricalDistribution([8, 16, 32, 64])
    return space
