"""One Adagrad step on a global batch, with embedding gradients kept sparse from the loss to the update."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tiercel.frameworks.tensorflow.learner import Learner, signature
from tiercel.frameworks.tensorflow.randomness import Noise
from tiercel.frameworks.workers import Workers
from tiercel.loader.arrays import Batch

# Adagrad's first steps are as large as the learning rate allows unless its accumulators start above zero. An embedding
# row's gradient comes from a few rows and a dense weight's from the whole batch, so the latter start in proportion.
EMBEDDING_ACCUMULATOR = 0.1
_EPSILON = 1e-7


class StepResult(NamedTuple):
    """The same on every worker. `flags` is true where any worker raised that flag."""

    loss: float
    flags: list[bool]
    bytes_exchanged: int


class Step:
    def __init__(self, learner: Learner, workers: Workers, learning_rate: float, batch_size: int, seed: int) -> None:
        self._learner, self._workers, self._rate, self._seed = learner, workers, learning_rate, seed
        starts = [EMBEDDING_ACCUMULATOR] + [learner.dense_damping * batch_size] * len(learner.dense_variables)
        self.accumulators = [
            tf.Variable(tf.fill(variable.shape, start), trainable=False)
            for variable, start in zip(learner.variables, starts, strict=True)
        ]
        # Handing over a tensor costs more than copying it, so columns of one shape and type go in as one stack.
        self._stacks: dict[tf.TensorSpec, list[str]] = {}
        for name, spec in signature(learner.inputs).items():
            self._stacks.setdefault(spec, []).append(name)
        stacks = [tf.TensorSpec([len(names), *spec.shape], spec.dtype) for spec, names in self._stacks.items()]
        self._graph = tf.function(self._run, autograph=False).get_concrete_function(
            tf.TensorSpec([5], tf.int64), *stacks
        )

    def __call__(self, batch: Batch, step: int, first_row: int, global_rows: int, flags: Sequence[bool]) -> StepResult:
        """`step` counts from the start of training; there are two `flags`."""
        control = tf.constant(np.array([step, first_row, global_rows, *flags], np.int64))
        stacks = [tf.constant(np.stack([batch[n] for n in names]), spec.dtype) for spec, names in self._stacks.items()]
        loss, *raised, exchanged = self._graph(control, *stacks).numpy().tolist()
        return StepResult(loss, [count > 0 for count in raised], int(exchanged))

    def _run(self, control: tf.Tensor, *stacks: tf.Tensor) -> tf.Tensor:
        batch: dict[str, tf.Tensor] = {}
        for names, stack in zip(self._stacks.values(), stacks, strict=True):
            batch.update(zip(names, tf.unstack(stack), strict=True))
        noise = Noise(self._seed, control[0], tf.cast(control[1], tf.int32), tf.cast(control[2], tf.int32))
        variables = self._learner.variables
        loss = self._learner.loss(batch, noise, self._workers.concat)
        # Gradients are added two at a time, for the reason that `models.sums` gives.
        sparse, *dense = tf.gradients(loss, variables, aggregation_method=tf.AggregationMethod.EXPERIMENTAL_TREE)
        dense = [
            tf.zeros_like(v) if g is None else tf.convert_to_tensor(g)
            for g, v in zip(dense, variables[1:], strict=True)
        ]
        report = tf.concat([[loss], tf.cast(control[3:], tf.float32)], 0)
        if sparse is None:  # The job has no categorical feature.
            ids, rows = tf.zeros([0], tf.int32), tf.zeros([0, self._learner.table.dim])
        else:
            ids, rows = sparse.indices, sparse.values
        exchanged = tf.constant(0.0)
        if self._workers.size > 1:
            ids, rows, (report, *dense), exchanged = self._sum_over_workers(ids, rows, [report, *dense])
        elif self._learner.look_ups > 1:
            ids, rows = _summed_by_id(ids, rows)

        shared = {"lr": self._rate, "epsilon": _EPSILON}
        table, accumulator = variables[0].handle, self.accumulators[0].handle
        tf.raw_ops.ResourceSparseApplyAdagradV2(var=table, accum=accumulator, grad=rows, indices=ids, **shared)
        for variable, accumulator, gradient in zip(variables[1:], self.accumulators[1:], dense, strict=True):
            tf.raw_ops.ResourceApplyAdagradV2(var=variable.handle, accum=accumulator.handle, grad=gradient, **shared)
        return tf.concat([report, [exchanged]], 0)

    def _sum_over_workers(
        self, ids: tf.Tensor, rows: tf.Tensor, dense: list[tf.Tensor]
    ) -> tuple[tf.Tensor, tf.Tensor, list[tf.Tensor], tf.Tensor]:
        """One exchange a step: dense values travel as extra rows, with ids past the table's end."""
        table_rows, dim = self._learner.table.rows.shape
        sizes = [tensor.shape.num_elements() for tensor in dense]
        extra = -(-sum(sizes) // dim)
        flat = tf.concat([*(tf.reshape(tensor, [-1]) for tensor in dense), tf.zeros(extra * dim - sum(sizes))], 0)
        ids = tf.concat([tf.range(table_rows, table_rows + extra), ids], 0)
        rows = tf.concat([tf.reshape(flat, [extra, dim]), rows], 0)
        message = tf.concat([tf.bitcast(ids, tf.float32)[:, None], rows], 1)
        messages = self._workers.concat(message, "gradients")
        # Ids keep the order in which they first come, so the dense rows are still on top.
        ids, rows = _summed_by_id(tf.bitcast(messages[:, 0], tf.int32), messages[:, 1:])
        pieces = tf.split(tf.reshape(rows[:extra], [-1])[: sum(sizes)], sizes)
        summed = [tf.reshape(piece, tensor.shape) for piece, tensor in zip(pieces, dense, strict=True)]
        return ids[extra:], rows[extra:], summed, 4 * tf.cast(tf.size(messages), tf.float32)


def _summed_by_id(ids: tf.Tensor, rows: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    distinct, slots = tf.unique(ids)
    return distinct, tf.math.unsorted_segment_sum(rows, slots, tf.size(distinct))
