"""One step on a global batch as one graph, with embedding gradients kept sparse from the loss to the update."""

from collections.abc import Generator, Sequence
from dataclasses import replace

import numpy as np
import tensorflow as tf

from tiercel.frameworks.interface import Position, Report, Step
from tiercel.frameworks.tensorflow.exchange import Exchange, Gradient
from tiercel.frameworks.tensorflow.learner import KerasLearner, KerasWeight, signature
from tiercel.frameworks.tensorflow.loader import Loader
from tiercel.frameworks.tensorflow.randomness import RandomSource
from tiercel.loader.arrays import Batch
from tiercel.models.optimizers import EPSILON, MEAN_DECAY, SQUARE_DECAY, Optimizer
from tiercel.store.mapped import blocks, is_large


def set_precision(tensor_float: bool, float16: bool) -> None:
    """Whether a GPU may multiply in TensorFloat-32, and rewrite graphs to float16. Both hold for the whole process."""
    tf.config.experimental.enable_tensor_float_32_execution(tensor_float)
    tf.config.optimizer.set_experimental_options({"auto_mixed_precision": float16})


class GraphStep(Step):
    """`exchange` is None for a single worker."""

    def __init__(
        self, learner: KerasLearner, optimizer: Optimizer, exchange: Exchange | None, mixed_precision: bool = False
    ) -> None:
        self._learner, self._exchange = learner, exchange
        self._rate = tf.Variable(optimizer.learning_rate, trainable=False)
        self._optimizer = replace(optimizer, learning_rate=self._rate)
        self._mixed_precision = mixed_precision
        embeddings = {rows.position for rows in learner.embeddings}
        self._starts = [optimizer.slot_starts(n in embeddings) for n in range(len(learner.trained))]
        self._slots = [
            [tf.Variable(tf.fill(variable.shape, start), trainable=False) for start in starts]
            for variable, starts in zip(learner.trained, self._starts, strict=True)
        ]
        self.slots = [KerasWeight(slot) for own in self._slots for slot in own]
        self._unread: list[tf.Tensor] = []
        # Handing over a tensor costs more than copying it, so columns of one shape and type go in as one stack.
        self._stacks: dict[tf.TensorSpec, list[str]] = {}
        for name, spec in signature(learner.problem.inputs, learner.code_type).items():
            self._stacks.setdefault(spec, []).append(name)
        stacks = [tf.TensorSpec([len(names), *spec.shape], spec.dtype) for spec, names in self._stacks.items()]
        control = tf.TensorSpec([len(Position._fields) + 2], tf.int64)
        self.graph = tf.function(self._run, autograph=False).get_concrete_function(control, *stacks)

    def restarted(self, optimizer: Optimizer) -> "GraphStep | None":
        """The same graph with fresh slots, if `optimizer` differs from its own in no more than the learning rate."""
        if replace(optimizer, learning_rate=0) != replace(self._optimizer, learning_rate=0):
            return None
        self._rate.assign(optimizer.learning_rate)
        for slots, starts in zip(self._slots, self._starts, strict=True):
            for slot, start in zip(slots, starts, strict=True):
                if is_large(shape := tuple(slot.shape)):
                    for rows, values in blocks(np.broadcast_to(np.float32(start), shape)):
                        KerasWeight(slot).assign_rows(rows, values)
                else:
                    slot.assign(tf.fill(shape, start))
        return self

    def batches(self, loader: Loader, epoch: int, first_step: int) -> Generator[Batch, None, None]:
        """Precision is lowered only while an epoch lasts, so what is judged and stored is float32, as in serving."""
        set_precision(tensor_float=True, float16=self._mixed_precision)
        try:
            yield from loader.arrays(epoch, first_step)
        finally:
            set_precision(tensor_float=False, float16=False)

    def __call__(self, batch: Batch, position: Position, flags: Sequence[bool]) -> None:
        with tf.device("/CPU:0"):
            control = tf.constant(np.array([*position, *flags], np.int64))
        stacks = [tf.constant(np.stack([batch[n] for n in names]), spec.dtype) for spec, names in self._stacks.items()]
        self._unread.append(self.graph(control, *stacks))

    def report(self) -> Report:
        results, self._unread = np.stack([result.numpy() for result in self._unread]), []
        losses, *flags, exchanged = results.T
        return Report(float(losses.sum(dtype=np.float64)), [bool(flag[-1]) for flag in flags], int(exchanged.max()))

    def _run(self, control: tf.Tensor, *stacks: tf.Tensor) -> tf.Tensor:
        """Returns the loss, the two flags and the bytes received."""
        batch: dict[str, tf.Tensor] = {}
        for names, stack in zip(self._stacks.values(), stacks, strict=True):
            # `unstack` is quicker, but would copy int64 columns to the host.
            columns = [stack[n] for n in range(len(names))] if stack.dtype == tf.int64 else tf.unstack(stack)
            batch.update(zip(names, columns, strict=True))
        with tf.device("/CPU:0"):  # Seeds and shapes are read on the host.
            position = Position(*tf.unstack(control[:-2]))
            random = RandomSource.at(self._learner.problem.seed, position)
            flags, count = tf.cast(control[-2:], tf.float32), tf.cast(position.number, tf.float32)
        random.seed_layers(self._learner.model)
        loss = self._learner.loss(batch, random, self._exchange.concat if self._exchange else None)
        # Gradients are added two at a time, for the reason that `layers.sums` gives.
        variables = self._learner.trained
        found = tf.gradients(loss, variables, aggregation_method=tf.AggregationMethod.EXPERIMENTAL_TREE)
        gradients = {position: gradient for position, gradient in enumerate(found) if gradient is not None}
        report, exchanged = tf.concat([[loss], flags], 0), tf.constant(0.0)
        distinct = getattr(self._learner.model, "looks_up_once", False)
        if self._exchange:
            gradients, report, exchanged = self._exchange.summed(gradients, report, variables, distinct)
        elif not distinct:
            gradients = {n: _summed_by_id(g) if isinstance(g, tf.IndexedSlices) else g for n, g in gradients.items()}
        for n, gradient in gradients.items():
            self._apply(variables[n], self._slots[n], gradient, count)
        return tf.concat([report, [exchanged]], 0)

    def _apply(self, variable: tf.Variable, slots: list[tf.Variable], gradient: Gradient, count: tf.Tensor) -> None:
        """A sparse gradient's ids are distinct, and only those rows change."""
        optimizer, state = self._optimizer, [variable, *slots]
        sparse = isinstance(gradient, tf.IndexedSlices)
        if optimizer.name == "adagrad":
            fused = {
                "var": variable.handle,
                "accum": slots[0].handle,
                "lr": optimizer.learning_rate,
                "epsilon": EPSILON,
            }
            if sparse:
                tf.raw_ops.ResourceSparseApplyAdagradV2(grad=gradient.values, indices=gradient.indices, **fused)
            else:
                tf.raw_ops.ResourceApplyAdagradV2(grad=gradient, **fused)
        elif sparse:
            weight, *own = (tf.gather(each, gradient.indices) for each in state)
            for each, rows in zip(state, optimizer.updated(weight, own, gradient.values, count, tf.sqrt), strict=True):
                each.scatter_update(tf.IndexedSlices(rows, gradient.indices))
        elif optimizer.name == "adam":
            powers = MEAN_DECAY**count, SQUARE_DECAY**count
            tf.raw_ops.ResourceApplyAdam(
                var=variable.handle,
                m=slots[0].handle,
                v=slots[1].handle,
                beta1_power=powers[0],
                beta2_power=powers[1],
                lr=optimizer.learning_rate,
                beta1=MEAN_DECAY,
                beta2=SQUARE_DECAY,
                epsilon=EPSILON * tf.sqrt(1 - powers[1]),
                grad=gradient,
            )
        else:
            for each, values in zip(state, optimizer.updated(variable, slots, gradient, count, tf.sqrt), strict=True):
                each.assign(values)


def _summed_by_id(gradient: tf.IndexedSlices) -> tf.IndexedSlices:
    distinct, places = tf.unique(gradient.indices, gradient.indices.dtype)
    return tf.IndexedSlices(tf.math.unsorted_segment_sum(gradient.values, places, tf.size(distinct)), distinct)
