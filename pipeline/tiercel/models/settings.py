"""The settings that a job leaves out, derived from the shape of its data."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
from merlin.schema import Schema, Tags

from tiercel.job.model_specs import spec_of
from tiercel.job.schema import ModelSection, Ranking, Retrieval
from tiercel.models.columns import descriptive

SMALL_DATA_ROWS = 500_000
# A GPU is faster with a larger batch, which costs no quality while an epoch still has this many steps.
STEPS_ON_A_GPU = 2_000
_LEARNING_RATES = {"adam": 0.005, "sgd": 0.5}


@dataclass(frozen=True)
class Settings:
    """What every model has. docs/job-file.md explains each key."""

    model: str
    optimizer: str
    embedding_dim: int
    batch_size: int
    epochs: int
    patience: int
    learning_rate: float
    dropout: float
    averaged_epochs: int  # about how many epochs' weights are averaged into those that are judged and kept

    def identity(self) -> dict[str, Any]:
        """What a checkpoint has to share to be resumed. In a checkpoint's key, Adagrad goes without saying."""
        return {key: value for key, value in asdict(self).items() if (key, value) != ("optimizer", "adagrad")}


@dataclass(frozen=True)
class RetrievalSettings(Settings):
    """A two-tower model's settings."""

    temperature: float
    negatives: int
    loss_weights: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class RankingSettings(Settings):
    """A ranker's settings. Each model reads the layers that it has."""

    bottom: list[int]
    top: list[int]
    cross_layers: int
    deep: list[int]


S = TypeVar("S", bound=Settings)


def retrieval_settings(
    section: Retrieval, rows: int, items: int, validated: bool, on_gpu: bool = False
) -> RetrievalSettings:
    """For `rows` training rows and `items` items, with validation rows or without."""
    derived = RetrievalSettings(
        model=section.model,
        optimizer=spec_of(section.model).optimizer,
        embedding_dim=64,
        batch_size=_batch_size(rows, most=1024, most_on_a_gpu=8_192 * on_gpu),
        epochs=_epochs(rows, budget=4_500_000, most=30 if validated else 5),
        patience=_patience(rows, most=2),
        learning_rate=0.1,
        dropout=0.2,
        averaged_epochs=_averaged_epochs(rows),
        temperature=0.12,
        negatives=min(256, items),
    )
    return _with_choices(derived, section, loss_weights=section.loss_weights.model_dump())


def ranking_settings(
    section: Ranking, schema: Schema, rows: int, validated: bool, on_gpu: bool = False
) -> RankingSettings:
    """For `rows` training rows, with validation rows or without."""
    # The wide part takes a column of the embeddings for each label.
    default_dim = 16 * max(-(-len(schema.select_by_tag(Tags.TARGET)) // 16), 1)
    dim = section.embedding_dim or (section.bottom[-1] if section.bottom else default_dim)
    fields = len(descriptive(schema))
    derived = RankingSettings(
        model=section.model,
        optimizer=spec_of(section.model).optimizer,
        embedding_dim=dim,
        batch_size=_batch_size(rows, most=4096, most_on_a_gpu=65_536 * on_gpu),
        epochs=_epochs(rows, budget=20_000_000, most=30 if validated else 3),
        patience=_patience(rows, most=3),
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
    if rate := _LEARNING_RATES.get(section.optimizer or derived.optimizer):
        chosen.setdefault("learning_rate", rate)
    return replace(derived, **{**chosen, **settled})


def _batch_size(rows: int, most: int, most_on_a_gpu: int) -> int:
    """The power of two that gives an epoch about 150 steps, from 64 to `most`. A GPU may go further."""

    def giving(steps: int) -> int:
        return 2 ** round(float(np.log2(max(rows / steps, 1))))

    return max(64, min(giving(150), most), min(giving(STEPS_ON_A_GPU), most_on_a_gpu))


def _epochs(rows: int, budget: int, most: int) -> int:
    """A budget of rows, not of seconds, so that a run repeats."""
    return int(np.clip(budget // max(rows, 1), 3, most))


def _patience(rows: int, most: int) -> int:
    """An epoch of large data has so many steps that one without a gain is no accident."""
    return most if rows < SMALL_DATA_ROWS else 1


def _averaged_epochs(rows: int) -> int:
    """Averaging steadies the many epochs of small data. Large data has few, and the average would only lag."""
    return 3 if rows < SMALL_DATA_ROWS else 1
