"""Adds up workers' gradients inside the step's graph, in the way that `frameworks.traffic` describes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from tiercel.frameworks.tensorflow.learner import Concat
from tiercel.frameworks.tensorflow.workers import HorovodWorkers
from tiercel.frameworks.traffic import all_reduce_bytes, table_groups
from tiercel.frameworks.workers import Workers

Gradient: TypeAlias = tf.Tensor | tf.IndexedSlices


@dataclass(frozen=True)
class Exchange:
    """Two operations over all `size` workers. Each takes a tensor and a name that is unique in the step."""

    size: int
    concat: Concat
    add: Callable[[tf.Tensor, str], tf.Tensor]

    @classmethod
    def over(cls, workers: Workers) -> "Exchange":
        """Horovod's operations run beside the arithmetic. Python's run one by one, in the order of their tracing."""
        if isinstance(workers, HorovodWorkers):
            hvd = workers.horovod
            return cls(
                workers.size,
                lambda rows, name: hvd.allgather(rows, name=name),
                lambda values, name: hvd.allreduce(values, name=name, op=hvd.Sum),
            )

        def in_python(function: Callable[[np.ndarray], Any]) -> Concat:
            return lambda rows, name: tf.ensure_shape(
                tf.numpy_function(function, [rows], rows.dtype, name=name), [None, *rows.shape[1:]]
            )

        return cls(workers.size, in_python(lambda rows: np.concatenate(workers.gather(rows))), in_python(workers.add))

    def summed(
        self, gradients: dict[int, Gradient], report: tf.Tensor, variables: list[tf.Variable], distinct: bool
    ) -> tuple[dict[int, Gradient], tf.Tensor, tf.Tensor]:
        """The sums of the gradients and of the report, and the bytes received.

        `distinct` says that no id repeats within a sparse gradient. None does in those returned.
        """
        sparse = {n: gradient for n, gradient in gradients.items() if isinstance(gradient, tf.IndexedSlices)}
        dense = {n: tf.reshape(gradient, [-1]) for n, gradient in gradients.items() if n not in sparse}
        sizes = [report.shape[0], *(variables[n].shape.num_elements() for n in dense)]
        report, *pieces = tf.split(self.add(tf.concat([report, *dense.values()], 0), "dense"), sizes)
        result = {n: tf.reshape(piece, variables[n].shape) for n, piece in zip(dense, pieces, strict=True)}
        received = tf.constant(all_reduce_bytes(4 * sum(sizes), self.size), tf.float32)
        for group in table_groups({n: variables[n].shape.as_list() for n in sparse}):
            id_type = sparse[min(group)].indices.dtype
            ids = [tf.cast(sparse[n].indices, id_type) + span.start for n, span in group.items()]
            own = tf.IndexedSlices(tf.concat([sparse[n].values for n in group], 0), tf.concat(ids, 0))
            rows, ids, size = self._summed_rows(own, distinct, f"table_{min(group)}")
            received += size
            for n, span in group.items():
                its = (ids >= span.start) & (ids < span.stop)
                result[n] = tf.IndexedSlices(*((rows[its], ids[its] - span.start) if len(group) > 1 else (rows, ids)))
        return result, report, received

    def _summed_rows(self, own: tf.IndexedSlices, distinct: bool, name: str) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Each row that any worker used, its id, and the bytes received."""
        kind = own.indices.dtype
        mine, among_mine = (own.indices, None) if distinct else tf.unique(own.indices, kind)
        everyones = self.concat(mine, f"{name}_ids")  # This needs only the forward pass.
        ids, places = tf.unique(tf.concat([everyones, mine], 0), kind)
        places, my_places = places[: tf.size(everyones)], places[tf.size(everyones) :]
        is_shared = tf.math.unsorted_segment_sum(tf.ones_like(places, tf.float32), places, tf.size(ids)) > 1
        shared_ids = ids[is_shared]
        # My rows are laid out as they are sent: those that several workers used, and then those that only I did.
        shared, i_share = tf.cast(tf.size(shared_ids), kind), tf.gather(is_shared, my_places)
        among_shared = tf.gather(tf.cumsum(tf.cast(is_shared, kind), exclusive=True), my_places)
        only_mine = tf.cast(~i_share, kind)
        slots = tf.where(i_share, among_shared, shared + tf.cumsum(only_mine, exclusive=True))
        slots = slots if among_mine is None else tf.gather(slots, among_mine)
        laid_out = tf.math.unsorted_segment_sum(own.values, slots, shared + tf.reduce_sum(only_mine))
        sums, sent = self.add(laid_out[:shared], f"{name}_shared"), laid_out[shared:]
        singles = self.concat(sent, f"{name}_single")

        def bytes_of(values: tf.Tensor) -> tf.Tensor:
            return values.dtype.size * tf.cast(tf.size(values), tf.float32)

        gathered = bytes_of(everyones) - bytes_of(mine) + bytes_of(singles) - bytes_of(sent)
        # Ids keep the order in which they first come, which is that of the ranks.
        ids = tf.concat([shared_ids, ids[~is_shared]], 0)
        return tf.concat([sums, singles], 0), ids, gathered + all_reduce_bytes(bytes_of(sums), self.size)
