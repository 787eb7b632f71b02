"""All categorical features in one table, so that a step makes one look-up and one sparse update."""

from collections.abc import Mapping
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from merlin.schema import Schema

from tiercel.encoding.vocabulary import PADDING, UNKNOWN
from tiercel.frameworks.tensorflow.layers import placement
from tiercel.frameworks.tensorflow.layers.sums import added
from tiercel.frameworks.tensorflow.randomness import RandomSource
from tiercel.models.columns import Fields, table_rows, vocabulary_of


class EmbeddingTable(tf.keras.layers.Layer):
    """`rows` [codes, dim] holds the schema's vocabularies one after another."""

    def __init__(self, schema: Schema, first_values: np.ndarray) -> None:
        super().__init__(name="embedding_table")
        self._schema, self.dim = schema, first_values.shape[1]
        self.rows = tf.Variable(first_values, name="rows")

    def rows_by_vocabulary(self) -> dict[str, slice]:
        """Where each vocabulary lies."""
        return table_rows(self._schema)


class Entries(NamedTuple):
    """A list feature's codes, without the padding."""

    places: tf.Tensor  # [entries, 2], int64: each one's row, and its slot
    weights: list[tf.Tensor]  # [entries] for each span


class LookUp(NamedTuple):
    """A batch's embeddings. Each distinct row of the table is gathered once."""

    ids: tf.Tensor  # [distinct], rows of the table
    vectors: tf.Tensor  # [distinct, dim]
    slots: tf.Tensor  # [codes], each code's place among those
    scalar_slots: tf.Tensor  # [rows, scalar features]
    entries: dict[str, Entries]  # by list feature
    pooled: dict[str, list[tf.Tensor]]  # by list feature, [rows, dim] for each span

    def fields(self, last: tf.Tensor | None = None) -> tf.Tensor:
        """[rows, fields, dim] in the order of `Fields.names`, and then `last` [rows, dim].

        The other fields join the distinct vectors before one gather, which is cheaper than joining after it.
        """
        others = [span for spans in self.pooled.values() for span in spans] + ([] if last is None else [last])
        rows, first = tf.shape(self.scalar_slots)[0], tf.size(self.ids)
        slots = placement.places(first, first + rows * len(others), self.slots.dtype)
        slots = tf.transpose(tf.reshape(slots, [len(others), rows]))
        return _gather(tf.concat([self.vectors, *others], 0), tf.concat([self.scalar_slots, slots], 1))

    def scalar(self, position: int) -> tf.Tensor:
        """[rows, dim] of one scalar feature."""
        return _gather(self.vectors, self.scalar_slots[:, position])

    def mixed(self, weights: tf.Tensor) -> tf.Tensor:
        """[rows, dim]: the sum of the fields, times `weights` [fields]."""
        fields = [self.scalar(position) for position in range(self.scalar_slots.shape[1])]
        fields += [span for spans in self.pooled.values() for span in spans]
        if placement.on_gpu(self.slots):
            return _mix(fields, weights)

        @tf.custom_gradient
        def mix(vectors: tf.Tensor, weights: tf.Tensor) -> tuple[tf.Tensor, object]:
            def gradient(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
                for_weights = tf.stack([tf.reduce_sum(field * upstream) for field in fields])
                return self._spread(upstream, weights), for_weights

            return _mix(fields, weights), gradient

        return mix(self.vectors, weights)

    def _spread(self, upstream: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
        """`mixed`'s gradient for the vectors, by one sparse product. One for each field would each fill as many."""
        rows, shares = tf.range(tf.shape(upstream)[0]), iter(tf.unstack(weights))
        scalars = tf.unstack(self.scalar_slots, axis=1)
        places = [tf.cast(tf.stack([rows, slots], 1), tf.int64) for slots in scalars]
        values = [tf.fill(tf.shape(rows), next(shares)) for _ in scalars]
        for entries in self.entries.values():
            places.append(entries.places)
            values.append(added([span * next(shares) for span in entries.weights]))
        return _weighted_sums(upstream, tf.size(self.ids), tf.concat(places, 0)[:, ::-1], tf.concat(values, 0))


def _mix(fields: list[tf.Tensor], weights: tf.Tensor) -> tf.Tensor:
    return added([field * weight for field, weight in zip(fields, tf.unstack(weights), strict=True)])


def _weighted_sums(vectors: tf.Tensor, rows: tf.Tensor, places: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    """[rows, dim]. `places` [entries, 2] says to which row each weight adds which vector."""
    shape = placement.sizes(tf.stack([rows, tf.shape(vectors)[0]]), tf.int64)
    sums = tf.raw_ops.SparseTensorDenseMatMul(a_indices=places, a_values=weights, a_shape=shape, b=vectors)
    return tf.ensure_shape(sums, [None, vectors.shape[1]])


def _gather(vectors: tf.Tensor, slots: tf.Tensor) -> tf.Tensor:
    return tf.gather(vectors, slots) if placement.on_gpu(slots) else _gather_on_cpu(vectors, slots)


@tf.custom_gradient
def _gather_on_cpu(vectors: tf.Tensor, slots: tf.Tensor) -> tuple[tf.Tensor, object]:
    """With a dense gradient: a sparse one is slow to pass back through a join."""
    count = tf.shape(vectors)[0]
    return tf.gather(vectors, slots), lambda upstream: (tf.math.unsorted_segment_sum(upstream, slots, count), None)


class FieldEmbeddings(tf.keras.layers.Layer):
    """Looks up and pools `fields`. In training, a scalar code is replaced by the unknown one at its column's rate."""

    def __init__(self, fields: Fields, table: EmbeddingTable, unknown_rates: Mapping[str, float]) -> None:
        super().__init__()
        self.table, self.fields = table, fields
        self._rates = np.array([unknown_rates.get(name, 0.0) for name in fields.scalars], np.float32)

    def look_up(self, inputs: Mapping[str, tf.Tensor], random: RandomSource | None = None) -> LookUp:
        """From codes, [rows] or [rows, length] for each column. Places have the integer type of the codes."""
        scalars, lists, first = self.fields.scalars, self.fields.lists, inputs[self.fields.names[0]]
        places = {name: tf.where(tf.not_equal(inputs[name], PADDING)) for name in lists}
        wanted = [tf.reshape(self._scalar_ids(inputs, random), [-1]) if scalars else tf.zeros(0, first.dtype)]
        wanted += [tf.gather_nd(inputs[name], at) + self._first_row(name) for name, at in places.items()]
        ids, slots = tf.unique(tf.concat(wanted, 0), first.dtype)
        vectors = tf.gather(self.table.rows, ids)
        edges = accumulate((tf.size(part) for part in wanted), initial=0)
        scalar_slots, *list_slots = (slots[start:stop] for start, stop in pairwise(edges))
        entries = {
            name: self._entries(name, inputs[name], places[name][:, 0], own)
            for name, own in zip(lists, list_slots, strict=True)
        }
        rows = tf.shape(first)[0]
        pooled = {
            name: [_weighted_sums(vectors, rows, own.places, span) for span in own.weights]
            for name, own in entries.items()
        }
        return LookUp(ids, vectors, slots, tf.reshape(scalar_slots, [rows, len(scalars)]), entries, pooled)

    def _scalar_ids(self, inputs: Mapping[str, tf.Tensor], random: RandomSource | None) -> tf.Tensor:
        codes = tf.transpose(tf.stack([inputs[name] for name in self.fields.scalars]))
        if random is not None and self._rates.any():
            codes = tf.where(random.chance(codes, self._rates), tf.constant(UNKNOWN, codes.dtype), codes)
        return codes + [self._first_row(name) for name in self.fields.scalars]

    def _entries(self, name: str, codes: tf.Tensor, rows: tf.Tensor, slots: tf.Tensor) -> Entries:
        """`rows` and `slots` place each code that is not padding."""
        lengths = tf.reduce_sum(tf.cast(tf.not_equal(codes, PADDING), codes.dtype), 1)
        # Entries come row by row, so an entry's age is its distance from the last of its row.
        ages = tf.gather(tf.cumsum(lengths), rows) - 1 - placement.places(0, tf.size(rows), codes.dtype)
        last_ages = tf.gather(lengths, rows) - 1
        spans = zip(*self.fields.pooling(name), strict=True)
        weights = [tf.gather(decay, ages) / tf.gather(norms, last_ages) for decay, norms in spans]
        return Entries(tf.stack([rows, tf.cast(slots, tf.int64)], 1), weights)

    def _first_row(self, name: str) -> int:
        return self.table.rows_by_vocabulary()[vocabulary_of(self.fields.columns[name])].start
