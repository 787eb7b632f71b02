"""Adam in a CUDA graph, for a model that is tuned for it."""

from collections.abc import Sequence

import torch

from tiercel.frameworks.interface import Position
from tiercel.frameworks.torch.exchange import LookUps
from tiercel.frameworks.torch.gpu.replay import ReplayedStep
from tiercel.frameworks.torch.learner import Tensors, TorchLearner
from tiercel.frameworks.torch.step import update_rows_in_fixed_shapes
from tiercel.models.optimizers import Optimizer


class ReplayedAdamStep(ReplayedStep):
    """The count of steps is read from the GPU, since a graph would freeze a Python number."""

    def __init__(self, learner: TorchLearner, optimizer: Optimizer, fallbacks: dict[str, str]) -> None:
        super().__init__(learner, optimizer, fallbacks)
        self._count = torch.ones([], device=learner.device)
        self._sums = torch.zeros_like(learner.trained[0])

    def __call__(self, batch: Tensors, position: Position, flags: Sequence[bool]) -> None:
        self._count.fill_(position.number)
        super().__call__(batch, position, flags)

    def _apply_sparse(self, sparse: dict[int, LookUps], count: int) -> None:
        state = [self._learner.trained[0], *self._slots[0]]
        update_rows_in_fixed_shapes(self._optimizer, state, sparse[0], self._sums, self._count)

    def _apply_dense(self, gradients: list[torch.Tensor], count: int | torch.Tensor) -> None:
        super()._apply_dense(gradients, self._count)
