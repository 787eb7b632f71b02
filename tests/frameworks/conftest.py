import numpy as np
import pytest
from merlin.schema import ColumnSchema, Schema, Tags

from tiercel.frameworks.interface import Position
from tiercel.job.schema import Ranking, Retrieval, SequenceEncoder
from tiercel.models.optimizers import Optimizer
from tiercel.models.problems import RankingProblem, RetrievalProblem
from tiercel.models.sequence import SequenceProblem
from tiercel.models.sequence_rows import sequence_rows
from tiercel.models.sequence_settings import sequence_settings
from tiercel.models.settings import ranking_settings, retrieval_settings
from tiercel.models.targets import Target
from tiercel.store.timelines import Timelines

TARGETS = [Target("liked", "binary", 1.0, 0.5, 0.5), Target("stars", "regression", 0.5, 3.0, 1.5)]
BATCH = 40
LENGTH = 6


def packed_rows():
    """Of 150 users with up to 8 events, on the first 28 of 30 items. There are at least 2 * BATCH rows."""
    rng = np.random.default_rng(0)
    bounds = np.r_[0, np.cumsum(rng.integers(0, 9, 150))]
    timelines = Timelines(bounds, rng.integers(0, 28, bounds[-1]), np.arange(bounds[-1]))
    return timelines, sequence_rows(timelines, LENGTH, 2, False, 2 * BATCH, 0)


def coded(name, size, *tags, length=None, vocabulary=None):
    domain = {"domain": {"min": 0, "max": size - 1, "name": vocabulary or name}}
    return ColumnSchema(name, [Tags.CATEGORICAL, *tags], domain, np.int32, dims=(None, length) if length else None)


@pytest.fixture(scope="session")
def schema():
    return Schema(
        [
            coded("user", 23, Tags.USER, Tags.USER_ID),
            coded("history", 33, Tags.USER, Tags.SEQUENCE, length=4, vocabulary="item"),
            coded("item", 33, Tags.ITEM, Tags.ITEM_ID),
            coded("genres", 8, Tags.ITEM, length=4),
            coded("device", 6, Tags.CONTEXT),
            ColumnSchema("price", [Tags.CONTINUOUS, Tags.ITEM], dtype=np.float32),
            ColumnSchema("look", [Tags.CONTINUOUS, Tags.ITEM], dtype=np.float32, dims=(None, 3)),
            ColumnSchema("stars", [Tags.TARGET, Tags.REGRESSION], dtype=np.float32),
            ColumnSchema("liked", [Tags.TARGET, Tags.BINARY_CLASSIFICATION], dtype=np.float32),
        ]
    )


@pytest.fixture(scope="session")
def rows(schema):
    """Draws a batch for the schema, with lists of every length from empty to full."""

    def draw(count, seed=0):
        rng, batch = np.random.default_rng(seed), {}
        for column in schema.select_by_tag(Tags.CATEGORICAL):
            codes = rng.integers(3, column.int_domain.max + 1, (count, 4), np.int32)
            batch[column.name] = (
                codes * (np.arange(4) < np.arange(count)[:, None] % 5) if column.is_list else codes[:, 0]
            )
        numbers = {
            "price": rng.normal(size=count),
            "look": rng.normal(0, 3, (count, 3)),
            "liked": rng.integers(0, 2, count),
            "stars": rng.integers(1, 6, count),
        }
        batch |= {n: np.resize(np.roll(v, seed, 0), (count, LENGTH)) for n, v in packed_rows()[1].columns.items()}
        return {n: np.ascontiguousarray(v) for n, v in batch.items()} | {n: v.astype("f") for n, v in numbers.items()}

    return draw


@pytest.fixture(scope="session")
def problem_for(schema, rows):
    """A small problem for a model. `names` picks the features, and `keys` are the job's."""

    def problem_for(model, names=None, labels=1, prior=True, **keys):
        targets, keys = TARGETS[:labels], {"batch_size": BATCH, **keys}
        columns = schema if names is None else schema.select_by_name([*names, "liked", "stars"])
        if model == "sequence":
            (timelines, packed), include_seen = packed_rows(), keys.pop("include_seen", False)
            section = SequenceEncoder(**{"length": LENGTH, "layers": 2, "negatives": 9, "learning_rate": 1e-3, **keys})
            settings, counts = sequence_settings(section, timelines, 1), np.bincount(timelines.item_nums, minlength=30)
            catalogue = rows(30) | {"item": np.arange(32, 2, -1, dtype=np.int32)}
            return SequenceProblem(columns, settings, catalogue, counts, packed, include_seen, 5)
        if model in ("two_tower", "joint", "merlin_two_tower"):
            settings = retrieval_settings(Retrieval(model=model, **keys), 1000, 30, True)
            catalogue = rows(30) | {"item": np.arange(3, 33, dtype=np.int32)}
            counts = np.arange(1, 31) if prior else np.ones(30)
            return RetrievalProblem(columns, settings, catalogue, counts, 5, targets if model == "joint" else [])
        settings = ranking_settings(Ranking(model=model, **keys), columns, 1000, True)
        codes = len(RankingProblem(columns, settings, targets, 5).first_table())
        return RankingProblem(columns, settings, targets, 5, 20.0 + np.arange(codes) if prior else None)

    return problem_for


@pytest.fixture(scope="session")
def take_steps(rows):
    """Trains a learner on batches of these sizes, and returns each step's loss."""

    def take_steps(framework, learner, sizes=(BATCH, BATCH, 7)):
        step, losses = framework.step(learner, Optimizer.of(learner.problem)), []
        for number, size in enumerate(sizes, 1):
            batch = {name: rows(size, number)[name] for name in learner.problem.inputs.column_names}
            if framework.name == "torch":
                import torch

                batch = {name: torch.tensor(values, device=learner.device) for name, values in batch.items()}
            step(batch, Position(1, number, number, 0, size), [False, False])
            losses.append(step.report().loss)
        return losses

    return take_steps
