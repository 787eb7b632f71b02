"""The optimizers' arithmetic, written with operators that both frameworks' tensors have."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tiercel.models.problems import Problem

SLOTS = {"adagrad": 1, "adam": 2, "sgd": 0}  # arrays in the shape of each weight
EPSILON = 1e-7
# Adagrad's first steps are as large as the learning rate allows unless its accumulators start above zero. An embedding
# row's gradient comes from a few rows and a dense weight's from the whole batch, so the latter start in proportion.
EMBEDDING_ACCUMULATOR = 0.1
MEAN_DECAY, SQUARE_DECAY = 0.9, 0.999


@dataclass(frozen=True)
class Optimizer:
    """For gradients that are summed over the rows of a batch."""

    name: str
    learning_rate: float
    batch_size: int
    dense_damping: float

    @classmethod
    def of(cls, problem: Problem) -> "Optimizer":
        """The one that a problem's settings name."""
        settings = problem.settings
        return cls(settings.optimizer, settings.learning_rate, settings.batch_size, problem.dense_damping)

    def slot_starts(self, is_embedding: bool) -> list[float]:
        """The value with which each of a weight's slots is first filled."""
        accumulator = EMBEDDING_ACCUMULATOR if is_embedding else self.dense_damping * self.batch_size
        return [accumulator if self.name == "adagrad" else 0.0] * SLOTS[self.name]

    def updated(
        self, weight: Any, slots: Sequence[Any], gradient: Any, count: Any, root: Callable[[Any], Any]
    ) -> list[Any]:
        """The new weight and then its new slots, after step number `count`, which starts at 1.

        `root` is the framework's square root, which is far quicker than its power.
        """
        if self.name == "sgd":
            return [weight - self.learning_rate / self.batch_size * gradient]
        if self.name == "adagrad":
            squares = slots[0] + gradient * gradient
            return [weight - self.learning_rate * gradient / (root(squares) + EPSILON), squares]
        mean = MEAN_DECAY * slots[0] + (1 - MEAN_DECAY) * gradient
        square = SQUARE_DECAY * slots[1] + (1 - SQUARE_DECAY) * gradient * gradient
        # Both means are unbiased by way of these two numbers, which spares passes over the arrays.
        scale, rate = (1 - SQUARE_DECAY**count) ** 0.5, self.learning_rate / (1 - MEAN_DECAY**count)
        return [weight - rate * scale * mean / (root(square) + EPSILON * scale), mean, square]
