"""One step on a global batch as one graph, with embedding gradients kept sparse from the loss to the update."""

from collections.abc import Generator, Sequence
from typing import TypeAlias

import numpy as np
import tensorflow as tf

from tiercel.frameworks.interface import Position, Report, Step
from tiercel.frameworks.tensorflow.learner import Concat, KerasLearner, KerasWeight, signature
from tiercel.frameworks.tensorflow.loader import Loader
from tiercel.frameworks.tensorflow.randomness import RandomSource
from tiercel.loader.arrays import Batch
from tiercel.models.optimizers import EPSILON, Optimizer

Gradient: TypeAlias = tf.Tensor | tf.IndexedSlices


class GraphStep(Step):
    """`concat` joins all workers' rows, and is None for a single worker."""

    def __init__(self, learner: KerasLearner, optimizer: Optimizer, concat: Concat | None) -> None:
        self._learner, self._optimizer, self._concat = learner, optimizer, concat
        embeddings = {rows.position for rows in learner.embeddings}
        self._slots = [
            [tf.Variable(tf.fill(v.shape, start), trainable=False) for start in optimizer.slot_starts(n in embeddings)]
            for n, v in enumerate(learner.trained)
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

    def batches(self, loader: Loader, epoch: int, first_step: int) -> Generator[Batch, None, None]:
        return loader.arrays(epoch, first_step)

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
        """Returns the loss, the two flags and the bytes exchanged."""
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
        loss = self._learner.loss(batch, random, self._concat)
        # Gradients are added two at a time, for the reason that `layers.sums` gives.
        variables = self._learner.trained
        found = tf.gradients(loss, variables, aggregation_method=tf.AggregationMethod.EXPERIMENTAL_TREE)
        gradients = {position: gradient for position, gradient in enumerate(found) if gradient is not None}
        report, exchanged = tf.concat([[loss], flags], 0), tf.constant(0.0)
        if self._concat:
            gradients, report, exchanged = _summed_over_workers(self._concat, gradients, report, variables)
        elif not getattr(self._learner.model, "looks_up_once", False):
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
            for each, rows in zip(state, optimizer.updated(weight, own, gradient.values, count), strict=True):
                each.scatter_update(tf.IndexedSlices(rows, gradient.indices))
        else:
            for each, values in zip(state, optimizer.updated(variable, slots, gradient, count), strict=True):
                each.assign(values)


def _summed_over_workers(
    concat: Concat, gradients: dict[int, Gradient], report: tf.Tensor, variables: list[tf.Variable]
) -> tuple[dict[int, Gradient], tf.Tensor, tf.Tensor]:
    """The sums of the gradients and of the report, and the bytes received, from one all-gather of numbered rows.

    Dense values are cut into rows and come first. Each table's rows follow, numbered on from the one before.
    """
    widths = {n: variables[n].shape[1:] for n, g in gradients.items() if isinstance(g, tf.IndexedSlices)}
    dim = next((shape[0] for shape in widths.values() if len(shape) == 1), 16)
    tables = [n for n, shape in widths.items() if shape == [dim]]
    dense = {n: tf.convert_to_tensor(gradient) for n, gradient in gradients.items() if n not in tables}
    sizes = [report.shape[0], *(variables[n].shape.num_elements() for n in dense)]
    dense_rows = -(-sum(sizes) // dim)
    flat = [report, *(tf.reshape(values, [-1]) for values in dense.values()), tf.zeros(dense_rows * dim - sum(sizes))]
    firsts = np.cumsum([dense_rows, *(variables[n].shape[0] for n in tables)]).tolist()
    id_type = gradients[tables[0]].indices.dtype if tables else tf.int32
    ids = [tf.cast(gradients[n].indices, id_type) + first for n, first in zip(tables, firsts, strict=False)]
    ids = tf.concat([tf.range(dense_rows, dtype=id_type), *ids], 0)
    rows = tf.concat([tf.reshape(tf.concat(flat, 0), [dense_rows, dim]), *(gradients[n].values for n in tables)], 0)

    summed, exchanged = _exchanged(concat, ids, rows)
    # Ids keep the order in which they first come, so the dense rows are still on top.
    report, *pieces = tf.split(tf.reshape(summed.values[:dense_rows], [-1])[: sum(sizes)], sizes)
    result = {n: tf.reshape(piece, variables[n].shape) for n, piece in zip(dense, pieces, strict=True)}
    ids, rows = summed.indices[dense_rows:], summed.values[dense_rows:]
    for n, first, stop in zip(tables, firsts, firsts[1:], strict=False):
        own = (ids >= first) & (ids < stop)
        result[n] = tf.IndexedSlices(rows[own], ids[own] - first) if tables[1:] else tf.IndexedSlices(rows, ids - first)
    return result, report, exchanged


def _exchanged(concat: Concat, ids: tf.Tensor, rows: tf.Tensor) -> tuple[tf.IndexedSlices, tf.Tensor]:
    """Every worker's rows summed by id, in rank order, and the bytes received.

    The message is of integers that carry the rows' bits. Were it of floats, mixed precision would round the ids.
    """
    dim, per_word = rows.shape[1], ids.dtype.size // 4
    if per_word > 1:
        rows = tf.reshape(tf.pad(rows, [[0, 0], [0, dim % 2]]), [-1, (dim + 1) // 2, per_word])
    messages = concat(tf.concat([ids[:, None], tf.bitcast(rows, ids.dtype)], 1), "gradients")
    rows = tf.reshape(tf.bitcast(messages[:, 1:], tf.float32), [-1, (messages.shape[1] - 1) * per_word])[:, :dim]
    received = ids.dtype.size * tf.cast(tf.size(messages), tf.float32)
    return _summed_by_id(tf.IndexedSlices(rows, messages[:, 0])), received


def _summed_by_id(gradient: tf.IndexedSlices) -> tf.IndexedSlices:
    distinct, places = tf.unique(gradient.indices, gradient.indices.dtype)
    return tf.IndexedSlices(tf.math.unsorted_segment_sum(gradient.values, places, tf.size(distinct)), distinct)
