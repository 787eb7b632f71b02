"""The settings that a job leaves out, derived from the shape of its data."""

from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
from merlin.schema import Schema

from tiercel.frameworks.tensorflow.layers.embeddings import descriptive
from tiercel.job.schema import ModelSection, Ranking, Retrieval

SMALL_DATA_ROWS = 500_000


@dataclass(frozen=True)
class Settings:
    model: str
    embedding_dim: int
    batch_size: int
    epochs: int
    patience: int
    learning_rate: float
    dropout: float
    averaged_epochs: int  # about how many epochs' weights are averaged into those that are judged and kept


@dataclass(frozen=True)
class RetrievalSettings(Settings):
    temperature: float
    negatives: int
    loss_weights: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class RankingSettings(Settings):
    bottom: list[int]
    top: list[int]
    cross_layers: int
    deep: list[int]


S = TypeVar("S", bound=Settings)


def retrieval_settings(section: Retrieval, rows: int, items: int, validated: bool) -> RetrievalSettings:
    derived = RetrievalSettings(
        model=section.model,
        embedding_dim=64,
        batch_size=_batch_size(rows, steps=150, least=64, most=1024),
        epochs=_epochs(rows, budget=4_500_000, most=30 if validated else 5),
        patience=2,
        learning_rate=0.1,
        dropout=0.2,
        averaged_epochs=_averaged_epochs(rows),
        temperature=0.12,
        negatives=min(256, items),
    )
    return _with_choices(derived, section, loss_weights=section.loss_weights.model_dump())


def ranking_settings(section: Ranking, schema: Schema, rows: int, validated: bool) -> RankingSettings:
    dim = section.embedding_dim or (section.bottom[-1] if section.bottom else 16)
    fields = len(descriptive(schema))
    derived = RankingSettings(
        model=section.model,
        embedding_dim=dim,
        batch_size=_batch_size(rows, steps=150, least=64, most=4096),
        epochs=_epochs(rows, budget=20_000_000, most=30 if validated else 3),
        patience=3,
        # Every field moves the logit at each step, so with more of them each has to move less.
        learning_rate=round(float(np.clip(0.35 / np.sqrt(max(fields, 1)), 0.05, 0.2)), 3),
        dropout=0.02,
        averaged_epochs=_averaged_epochs(rows),
        bottom=[64, dim],
        top=[64, 32],
        cross_layers=2,
        deep=[128, 64],
    )
    return _with_choices(derived, section)


def _with_choices(derived: S, section: ModelSection, **settled: Any) -> S:
    chosen = section.model_dump(include=set(vars(derived)), exclude_none=True)
    return replace(derived, **{**chosen, **settled})


def _batch_size(rows: int, steps: int, least: int, most: int) -> int:
    """The power of two that gives an epoch about so many steps."""
    return int(np.clip(2 ** round(np.log2(max(rows / steps, 1))), least, most))


def _epochs(rows: int, budget: int, most: int) -> int:
    """A budget of rows, not of seconds, so that a run repeats."""
    return int(np.clip(budget // max(rows, 1), 3, most))


def _averaged_epochs(rows: int) -> int:
    """Averaging steadies the many epochs of small data. Large data has few, and the average would only lag."""
    return 3 if rows < SMALL_DATA_ROWS else 1
