"""TensorFlow, as training sees it."""

import math
from typing import Any

import tensorflow as tf

from tiercel.frameworks.interface import Framework
from tiercel.frameworks.tensorflow.exchange import Exchange
from tiercel.frameworks.tensorflow.learner import KerasLearner, RankingLearner
from tiercel.frameworks.tensorflow.loader import Loader
from tiercel.frameworks.tensorflow.retrieval_learner import RetrievalLearner
from tiercel.frameworks.tensorflow.sequence_learner import SequenceLearner
from tiercel.frameworks.tensorflow.step import GraphStep, set_precision
from tiercel.frameworks.tensorflow.workers import HorovodWorkers
from tiercel.models.optimizers import Optimizer
from tiercel.models.problems import Problem, RankingProblem, RetrievalProblem
from tiercel.models.sequence import SequenceProblem
from tiercel.progress import say

LEARNERS: dict[type[Problem], type[KerasLearner]] = {
    RankingProblem: RankingLearner,
    RetrievalProblem: RetrievalLearner,
    SequenceProblem: SequenceLearner,
}
# A step whose slots are this small is kept for catching up, which would otherwise spend most of its time tracing.
_MOST_KEPT_VALUES = 1 << 23


class TensorFlow(Framework):
    """Builds Keras models, and trains them with one traced graph."""

    name = "tensorflow"
    loader = Loader
    memory_errors = (tf.errors.ResourceExhaustedError, MemoryError)

    def __init__(self, *arguments: Any, **keys: Any) -> None:
        super().__init__(*arguments, **keys)
        # Arithmetic optimization would turn sums of a fixed order back into ones whose rounding varies.
        tf.config.optimizer.set_experimental_options({"arithmetic_optimization": False})
        set_precision(tensor_float=False, float16=False)
        # Dropout layers then keep their random state in a variable, which the step can set.
        tf.keras.backend.experimental.enable_tf_random_generator()
        if self.gpu and isinstance(self.workers, HorovodWorkers) and not self.workers.horovod.nccl_built():
            say("warning: Horovod was built without NCCL, so gradients pass through the host. See docs/install.md.")

    def learner(self, problem: Problem) -> KerasLearner:
        """On a GPU codes are int64, for the reason that `layers.placement` gives."""
        tf.keras.utils.set_random_seed(problem.seed)
        return LEARNERS[type(problem)](problem, tf.int64 if self.gpu else tf.int32)

    def step(self, learner: KerasLearner, optimizer: Optimizer) -> GraphStep:
        """One graph for the loss, the exchange and the update."""
        if step := learner.kept_step and learner.kept_step.restarted(optimizer):
            return step
        exchange = Exchange.over(self.workers) if self.workers.size > 1 else None
        step = GraphStep(learner, optimizer, exchange, self.mixed_precision)
        learner.kept_step = step if sum(math.prod(slot.shape) for slot in step.slots) <= _MOST_KEPT_VALUES else None
        return step

    def table_copies_on_gpu(self, slots: int) -> int:
        """Filling or assigning a variable makes a whole new tensor beside the old one."""
        return slots + 2


FRAMEWORK = TensorFlow
