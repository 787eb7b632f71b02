"""All that training asks of a framework. The loop, checkpoints, evaluation and the bundle are written against this."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from merlin.schema import Schema

from tiercel.frameworks.workers import Workers
from tiercel.hardware import Gpu
from tiercel.loader.arrays import Batch
from tiercel.loader.scheduled import ScheduledLoader
from tiercel.models.optimizers import Optimizer
from tiercel.models.problems import Problem, RetrievalProblem
from tiercel.models.sequence import SequenceProblem
from tiercel.search.exact import ExactSearch
from tiercel.store.mapped import Rows, is_large

# `ranker` gives each label's probability or value, [rows]. `query` and `item` give `vector`, [rows, dim], of length 1.
# The sequence encoder has an `item`, with vectors of any length, and a `sequence`, described in bundle/sequence.py.
NetworkName = Literal["ranker", "query", "item", "sequence"]
# Reading a step's loss makes the host wait for the GPU, so it is done once in this many steps.
STEPS_BETWEEN_READS_ON_A_GPU = 32


class Weight(ABC):
    """One array of a model or of its optimizer, wherever it lives."""

    name: str
    shape: tuple[int, ...]

    @abstractmethod
    def read(self) -> np.ndarray:
        """The values. They may share the weight's memory, so copy them to keep or change them."""

    @abstractmethod
    def assign(self, values: np.ndarray) -> None:
        """Replace the values."""

    def __getitem__(self, rows: Any) -> np.ndarray:
        """As `read`, for a slice."""
        return self.read()[rows]

    def assign_rows(self, rows: slice, values: np.ndarray) -> None:
        """Replace some rows, with no copy of the others."""
        raise NotImplementedError

    def rows(self) -> Rows:
        """The values or, for a large weight, what gives them a block at a time."""
        return self if is_large(self.shape) else self.read()

    @abstractmethod
    def is_finite(self) -> bool:
        """Whether it is free of NaN and infinity."""


class ShardedWeight(Weight):
    """Each worker holds some of its rows. `read` and `assign` are for the whole of it, in a file that all can map.

    Every worker has to call `publish`, `spread` and `is_finite` at the same point.
    """

    def rows(self) -> Rows:
        return self.read()

    @abstractmethod
    def publish(self, on_progress: Callable[[], None]) -> np.ndarray:
        """Write the shards into a file, for `read`, unless they have not changed since the last time."""

    @abstractmethod
    def spread(self, on_progress: Callable[[], None]) -> None:
        """Each worker takes its rows of what the leader has assigned, if it has."""


class EmbeddingRows(NamedTuple):
    """The rows `start` to `stop` of the weight at `position` are a vocabulary's embeddings, in the order of codes."""

    position: int
    vocabulary: str
    start: int
    stop: int


class Learner(ABC):
    """A model with its loss.

    For a built-in model, `weights` has the same order and shapes in both frameworks. That order is part of the formats
    of checkpoints and bundles.
    """

    problem: Problem
    weights: list[Weight]
    statistics: list[Weight]  # those of `weights` that no gradient moves, such as a batch norm's means
    embeddings: list[EmbeddingRows]

    @abstractmethod
    def run(self, network: NetworkName, features: Batch) -> Batch:
        """The network's outputs for encoded rows, as at serving."""

    @abstractmethod
    def export(self, network: NetworkName, folder: Path) -> None:
        """Save the network so that it runs without Tiercel, Merlin or a user's module.

        The saved `query` gives the whole of a user's vector: [tower / temperature, 1].
        """

    def inputs_of(self, network: NetworkName) -> Schema:
        """The columns that a network takes."""
        if network == "ranker" or isinstance(self.problem, SequenceProblem):
            return self.problem.features
        assert isinstance(self.problem, RetrievalProblem)
        return self.problem.user_features if network == "query" else self.problem.item_features

    def outputs_of(self, network: NetworkName) -> list[str]:
        """The names of a network's outputs."""
        return [target.name for target in self.problem.targets] if network == "ranker" else ["vector"]


class Position(NamedTuple):
    """Where a step stands in training, and a worker's rows in it."""

    epoch: int
    step: int  # within the epoch
    number: int  # of steps since training began, this one included
    first_row: int  # of this worker's, in the global batch
    rows: int  # of the global batch


class Report(NamedTuple):
    """Of the steps since the last report, and the same on every worker."""

    loss: float  # summed over all rows
    flags: list[bool]  # true where any worker raised that flag in the last step
    bytes_per_step: int


class Step(ABC):
    """One update of a learner's weights on a global batch."""

    slots: list[Weight]  # the optimizer's state

    @abstractmethod
    def batches(self, loader: Any, epoch: int, first_step: int) -> Generator[Any, None, None]:
        """This worker's batches from the framework's loader, in the form that a call takes."""

    @abstractmethod
    def __call__(self, batch: Any, position: Position, flags: Sequence[bool]) -> None:
        """Take the step, or queue it on the GPU. The two `flags` are sent in the same exchange as the gradients."""

    @abstractmethod
    def report(self) -> Report:
        """Wait for the steps so far."""


class Framework(ABC):
    """A framework that has been started on this worker's device. `gpu` is None on the CPU.

    `fallbacks` names each fast path that was given up, with the reason.
    """

    name: str
    loader: type[ScheduledLoader]
    memory_errors: tuple[type[BaseException], ...]
    can_shard = False

    def __init__(self, workers: Workers | None = None, gpu: Gpu | None = None, mixed_precision: bool = False) -> None:
        self.workers, self.gpu = workers or Workers(), gpu
        self.mixed_precision = mixed_precision and gpu is not None
        self.fallbacks: dict[str, str] = {}

    @property
    def steps_between_reports(self) -> int:
        """How many steps the loop takes before it asks for a report."""
        return STEPS_BETWEEN_READS_ON_A_GPU if self.gpu else 1

    @abstractmethod
    def learner(self, problem: Problem) -> Learner:
        """The model that the problem's settings name, with first weights drawn from its seed."""

    @abstractmethod
    def step(self, learner: Any, optimizer: Optimizer) -> Step:
        """The training step for one of this framework's learners."""

    @abstractmethod
    def table_copies_on_gpu(self, slots: int) -> int:
        """How many arrays of the embedding table's size a GPU holds at most, when the optimizer has so many slots."""

    def save_shards(self, folder: Path, weights: Mapping[str, Weight]) -> None:
        """Every worker calls this, and writes its rows of these sharded weights."""
        raise NotImplementedError

    def load_shards(self, folder: Path, weights: Mapping[str, Weight]) -> None:
        """The reverse, on any number of workers, and whether or not the weights are still sharded."""
        raise NotImplementedError

    def free_gpu_bytes(self) -> int | None:
        """What a model can use of the GPU, if that is known."""
        return self.gpu.free_bytes if self.gpu else None

    def search(self, items: np.ndarray) -> ExactSearch:
        """Exact search among `items` [items, dim]."""
        return ExactSearch(items)
