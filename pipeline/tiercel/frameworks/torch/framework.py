"""PyTorch, as training sees it."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tiercel.frameworks.interface import Framework, ShardedWeight, Weight
from tiercel.frameworks.torch.devices import GPU
from tiercel.frameworks.torch.exchange import Exchange
from tiercel.frameworks.torch.gpu.search import GpuSearch
from tiercel.frameworks.torch.learner import RankingLearner, TorchLearner
from tiercel.frameworks.torch.loader import TorchLoader
from tiercel.frameworks.torch.retrieval_learner import RetrievalLearner
from tiercel.frameworks.torch.sequence_learner import SequenceLearner
from tiercel.frameworks.torch.step import EagerStep
from tiercel.frameworks.torch.workers import gradient_group
from tiercel.models.optimizers import Optimizer
from tiercel.models.problems import Problem, RankingProblem, RetrievalProblem
from tiercel.models.sequence import SequenceProblem
from tiercel.search.exact import ExactSearch

LEARNERS: dict[type[Problem], type[TorchLearner]] = {
    RankingProblem: RankingLearner,
    RetrievalProblem: RetrievalLearner,
    SequenceProblem: SequenceLearner,
}


class Torch(Framework):
    """Builds torch modules. On a GPU, a built-in model's step is replayed as one CUDA graph."""

    name = "torch"
    loader = TorchLoader
    memory_errors = (torch.OutOfMemoryError, MemoryError)
    can_shard = True

    def learner(self, problem: Problem) -> TorchLearner:
        """Its first weights are drawn on the CPU, and so are the same on any device."""
        torch.manual_seed(problem.seed)
        learner = LEARNERS[type(problem)](problem, torch.device(GPU if self.gpu else "cpu"), self.mixed_precision)
        if problem.shard_folder:
            learner.shard(self.workers, self._group)
        return learner

    def step(self, learner: TorchLearner, optimizer: Optimizer) -> EagerStep:
        """A user's module may branch on values, which a graph would freeze, so it is never replayed."""
        is_sequence = isinstance(learner, SequenceLearner)
        has_kernels = self.gpu and self.workers.size == 1 and "triton" not in self.fallbacks
        if has_kernels and learner.table and (optimizer.name == "adagrad" or is_sequence):
            from tiercel.frameworks.torch.gpu.adam import ReplayedAdamStep
            from tiercel.frameworks.torch.gpu.replay import ReplayedStep

            return (ReplayedAdamStep if is_sequence else ReplayedStep)(learner, optimizer, self.fallbacks)
        return EagerStep(learner, optimizer, self._exchange)

    def table_copies_on_gpu(self, slots: int) -> int:
        """Weights are updated and assigned in place."""
        return slots + 1

    def save_shards(self, folder: Path, weights: Mapping[str, Weight]) -> None:
        from tiercel.frameworks.torch.shard_files import save_shards

        save_shards(folder, weights)

    def load_shards(self, folder: Path, weights: Mapping[str, Weight]) -> None:
        from tiercel.frameworks.torch.shard_files import load_shards

        load_shards(folder, weights, any(isinstance(weight, ShardedWeight) for weight in weights.values()))

    def free_gpu_bytes(self) -> int | None:
        """Memory that PyTorch has kept from an earlier model counts as free."""
        if self.gpu is None:
            return None
        return torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved() - torch.cuda.memory_allocated()

    def search(self, items: np.ndarray) -> ExactSearch:
        """On the GPU, if there is one."""
        return GpuSearch(items, self.fallbacks) if self.gpu else ExactSearch(items)

    @cached_property
    def _exchange(self) -> Exchange | None:
        return Exchange(self._group) if self.workers.size > 1 else None

    @cached_property
    def _group(self) -> Any:
        return gradient_group(self.workers, self.gpu is not None)


FRAMEWORK = Torch
