"""The trial of the Triton kernels and of a CUDA graph: small models take a few steps with them, and without them."""

from collections.abc import Iterator

import numpy as np
import torch
from merlin.schema import ColumnSchema, Schema, Tags

from tiercel.frameworks.interface import Position
from tiercel.frameworks.torch.framework import Torch
from tiercel.hardware import Gpu
from tiercel.job.schema import Ranking, Retrieval, SequenceEncoder
from tiercel.loader.arrays import Batch
from tiercel.models.columns import sample_rows
from tiercel.models.optimizers import Optimizer
from tiercel.models.problems import Problem, RankingProblem, RetrievalProblem
from tiercel.models.sequence import SequenceProblem
from tiercel.models.sequence_rows import sequence_rows
from tiercel.models.sequence_settings import sequence_settings
from tiercel.models.settings import ranking_settings, retrieval_settings
from tiercel.models.targets import Target
from tiercel.store.timelines import Timelines

_BATCH, _ITEMS, _LENGTH = 16, 30, 4
# Two steps before the capture, two replays, and a short batch.
_SIZES = (_BATCH, _BATCH, _BATCH, _BATCH, 5)
_ROWS = _BATCH * len(_SIZES)
# Of how far training moved a weight. A GPU adds in an order that varies, and Adam magnifies that.
_TOLERANCE = 0.02


def try_step(path: str) -> None:
    """Raises unless `triton` or `cuda_graph` gives the losses and the weights of PyTorch's plain operations."""
    for problem, rows in _problems():
        fast = {"cuda_graph": ""} if path == "triton" else {}
        found, expected = _changes(problem, rows, fast), _changes(problem, rows, {"triton": ""})
        if path in fast:
            raise RuntimeError(fast[path])
        for name, change in expected.items():
            if not np.linalg.norm(found[name] - change) <= _TOLERANCE * np.linalg.norm(change) + 1e-6:
                raise ValueError(f"it gives {problem.settings.model} another `{name}` than plain PyTorch does")


def _changes(problem: Problem, rows: Batch, fallbacks: dict[str, str]) -> dict[str, np.ndarray]:
    """Each step's loss, and how far each weight moved."""
    framework = Torch(gpu=Gpu("0"))
    framework.fallbacks = fallbacks
    learner, losses = framework.learner(problem), []
    before, step = [weight.read().copy() for weight in learner.weights], framework.step(learner, Optimizer.of(problem))
    for number, size in enumerate(_SIZES):
        batch = {name: torch.tensor(v[number * _BATCH :][:size], device=learner.device) for name, v in rows.items()}
        step(batch, Position(0, number, number + 1, 0, size), [False, False])
        losses.append(step.report().loss)
    moved = {weight.name: weight.read() - first for weight, first in zip(learner.weights, before, strict=True)}
    return {"loss": np.array(losses), **moved}


def _problems() -> Iterator[tuple[Problem, Batch]]:
    """One of each kind, with its rows. All have one width, so that each kernel is compiled once."""

    def coded(name: str, *tags: Tags, length: int | None = None) -> ColumnSchema:
        domain, dims = {"domain": {"min": 0, "max": _ITEMS + 2}}, (None, length) if length else None
        return ColumnSchema(name, [Tags.CATEGORICAL, *tags], domain, np.int32, dims=dims)

    schema = Schema(
        [
            coded("user", Tags.USER, Tags.USER_ID),
            coded("item", Tags.ITEM, Tags.ITEM_ID),
            coded("tags", Tags.ITEM, length=_LENGTH),
            ColumnSchema("price", [Tags.CONTINUOUS, Tags.ITEM], dtype=np.float32),
            ColumnSchema("label", [Tags.TARGET], dtype=np.float32),
        ]
    )
    rng, keys = np.random.default_rng(0), {"batch_size": _BATCH, "embedding_dim": 16, "dropout": 0.2}
    catalogue = sample_rows(schema, _ITEMS) | {"item": np.arange(3, _ITEMS + 3, dtype=np.int32)}
    rows, counts = sample_rows(schema, _ROWS) | {"item": rng.choice(catalogue["item"], _ROWS)}, np.ones(_ITEMS)

    ranking = ranking_settings(Ranking.model_validate(keys), schema, _ROWS, False)
    yield RankingProblem(schema, ranking, [Target("label", "regression", 1.0, 0.0, 1.0)], 0), rows
    retrieval = retrieval_settings(Retrieval.model_validate(keys), _ROWS, _ITEMS, False)
    yield RetrievalProblem(schema, retrieval, catalogue, counts, 0), rows

    events = _ROWS * _LENGTH
    timelines = Timelines(np.arange(0, events + 1, _LENGTH), rng.integers(0, _ITEMS, events), np.arange(events))
    packed = sequence_rows(timelines, _LENGTH, 1, True, _ROWS, 0)
    sequence = sequence_settings(SequenceEncoder.model_validate({**keys, "length": _LENGTH}), timelines, 1)
    yield SequenceProblem(schema, sequence, catalogue, counts, packed, False, 0), packed.columns
