"""All categorical features in one table, so that a step makes one look-up and one sparse update."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import merlin.models.tf as mm
import numpy as np
import tensorflow as tf
from merlin.schema import ColumnSchema, Schema, Tags

from tiercel.encoding.vocabulary import PADDING, UNKNOWN
from tiercel.frameworks.tensorflow.layers.sums import added
from tiercel.frameworks.tensorflow.randomness import Noise

# A sequence is pooled once for each span, with weights that fall by e over that many entries.
RECENCY_SPANS = (3.0, 12.0, np.inf)


def vocabulary_of(column: ColumnSchema) -> str:
    return column.int_domain.name or column.name


def vocabulary_sizes(schema: Schema) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for column in schema.select_by_tag(Tags.CATEGORICAL):
        name = vocabulary_of(column)
        sizes[name] = max(sizes.get(name, 0), column.int_domain.max + 1, UNKNOWN + 1)
    return sizes


def is_history(column: ColumnSchema) -> bool:
    """A list of what a user did, as against one that describes a user or an item."""
    borrows = Tags.USER in column.tags and vocabulary_of(column) != column.name
    return column.is_list and (Tags.SEQUENCE in column.tags or borrows)


def descriptive(schema: Schema) -> list[ColumnSchema]:
    """The categorical columns that are not histories."""
    return [column for column in schema.select_by_tag(Tags.CATEGORICAL) if not is_history(column)]


class EmbeddingTable(mm.Block):
    """`sizes` gives each vocabulary's rows, which lie one after another."""

    def __init__(self, sizes: Mapping[str, int], dim: int, deviation: float | np.ndarray, seed: int) -> None:
        super().__init__(name="embedding_table")
        self.dim = dim
        self._names, self._sizes = tuple(sizes), np.array(list(sizes.values()), np.int64)
        values = np.random.default_rng(seed).standard_normal((self._sizes.sum(), dim), np.float32)
        values *= deviation
        self.rows = tf.Variable(values, name="rows")

    def rows_of(self, vocabulary: str) -> slice:
        position = self._names.index(vocabulary)
        first = int(self._sizes[:position].sum())
        return slice(first, first + int(self._sizes[position]))


class LookUp(NamedTuple):
    ids: tf.Tensor  # [distinct], rows of the table
    vectors: tf.Tensor  # [distinct, dim]
    slots: tf.Tensor  # [codes], each code's place among those
    scalar_slots: tf.Tensor  # [rows, scalar features]
    pooled: dict[str, list[tf.Tensor]]  # by list feature, [rows, dim] for each span

    def fields(self, last: tf.Tensor | None = None) -> tf.Tensor:
        """[rows, fields, dim] in the order of `field_names`, and then `last` [rows, dim].

        The other fields join the distinct vectors before one gather, which is cheaper than joining after it.
        """
        others = [span for spans in self.pooled.values() for span in spans] + ([] if last is None else [last])
        rows = tf.shape(self.scalar_slots)[0]
        slots = tf.size(self.ids) + tf.range(rows)[:, None] + rows * tf.range(len(others))
        return _gather(tf.concat([self.vectors, *others], 0), tf.concat([self.scalar_slots, slots], 1))

    def scalar(self, position: int) -> tf.Tensor:
        """[rows, dim] of one scalar feature."""
        return _gather(self.vectors, self.scalar_slots[:, position])

    def mixed(self, weights: tf.Tensor) -> tf.Tensor:
        """[rows, dim]: the sum of the fields, times `weights` [fields]."""
        fields = [self.scalar(position) for position in range(self.scalar_slots.shape[1])]
        fields += [span for spans in self.pooled.values() for span in spans]
        return added([field * weight for field, weight in zip(fields, tf.unstack(weights), strict=True)])


@tf.custom_gradient
def _gather(vectors: tf.Tensor, slots: tf.Tensor) -> tuple[tf.Tensor, object]:
    """With a dense gradient: a sparse one is slow to pass back through a join."""
    count = tf.shape(vectors)[0]
    return tf.gather(vectors, slots), lambda upstream: (tf.math.unsorted_segment_sum(upstream, slots, count), None)


class FieldEmbeddings(mm.Block):
    """Codes to [rows, fields, dim]: a field for each scalar and each list, and several for a sequence.

    Lists are averaged. With `histories_add_up` a history's weights have unit length instead, so that more evidence
    counts for more. In training, a code stands in for an unknown one at its column's rate, which trains that embedding.
    """

    def __init__(
        self, schema: Schema, table: EmbeddingTable, unknown_rates: Mapping[str, float], histories_add_up: bool = False
    ) -> None:
        super().__init__()
        self.table, self._histories_add_up = table, histories_add_up
        self.columns = schema.select_by_tag(Tags.CATEGORICAL)
        self.scalars = tuple(column.name for column in self.columns if not column.is_list)
        self._lists = tuple(column.name for column in self.columns if column.is_list)
        self._rates = np.array([unknown_rates.get(name, 0.0) for name in self.scalars], np.float32)
        self.field_names = self.scalars + tuple(name for name in self._lists for _ in self._spans(name))

    def call(self, inputs: Mapping[str, tf.Tensor], noise: Noise | None = None) -> tf.Tensor:
        return self.look_up(inputs, noise).fields()

    def look_up(self, inputs: Mapping[str, tf.Tensor], noise: Noise | None) -> LookUp:
        rows = tf.shape(inputs[self.field_names[0]])[0]
        places = {name: tf.where(tf.not_equal(inputs[name], PADDING)) for name in self._lists}
        wanted = [tf.reshape(self._scalar_ids(inputs, noise), [-1]) if self.scalars else tf.zeros(0, tf.int32)]
        wanted += [tf.gather_nd(inputs[name], at) + self._first_row(name) for name, at in places.items()]
        ids, slots = tf.unique(tf.concat(wanted, 0))
        vectors = tf.gather(self.table.rows, ids)
        scalar_slots, *list_slots = tf.split(slots, [tf.size(part) for part in wanted])
        pooled = {
            name: self._pool(vectors, name, inputs[name], places[name][:, 0], own)
            for name, own in zip(self._lists, list_slots, strict=True)
        }
        return LookUp(ids, vectors, slots, tf.reshape(scalar_slots, [rows, len(self.scalars)]), pooled)

    def compute_output_shape(self, input_shape: Any) -> tf.TensorShape:
        return tf.TensorShape([None, len(self.field_names), self.table.dim])

    def _scalar_ids(self, inputs: Mapping[str, tf.Tensor], noise: Noise | None) -> tf.Tensor:
        codes = tf.transpose(tf.stack([inputs[name] for name in self.scalars]))
        if noise is not None and self._rates.any():
            codes = tf.where(noise.chance(codes, self._rates), UNKNOWN, codes)
        return codes + [self._first_row(name) for name in self.scalars]

    def _pool(
        self, vectors: tf.Tensor, name: str, codes: tf.Tensor, rows: tf.Tensor, slots: tf.Tensor
    ) -> list[tf.Tensor]:
        """[rows, dim] for each span, by sparse products that skip padding. `rows` and `slots` place each entry."""
        lengths = tf.math.count_nonzero(codes, 1, dtype=tf.int32)
        # Entries come row by row, so an entry's age is its distance from the last of its row.
        ages = tf.gather(tf.cumsum(lengths), rows) - 1 - tf.range(tf.size(rows))
        last_ages = tf.gather(lengths, rows) - 1
        indices = tf.stack([rows, tf.cast(slots, tf.int64)], 1)
        shape = [tf.shape(codes, tf.int64)[0], tf.shape(vectors, tf.int64)[0]]
        adds_up = self._histories_add_up and is_history(self.columns[name])
        pooled = []
        for span in self._spans(name):
            decay = np.exp(-np.arange(codes.shape[1]) / span).astype(np.float32)
            norms = np.sqrt(np.cumsum(decay**2)) if adds_up else np.cumsum(decay)
            weights = tf.gather(decay, ages) / tf.gather(norms, last_ages)
            pooled.append(tf.sparse.sparse_dense_matmul(tf.SparseTensor(indices, weights, shape), vectors))
        return [tf.ensure_shape(span, [None, self.table.dim]) for span in pooled]

    def _spans(self, name: str) -> tuple[float, ...]:
        return RECENCY_SPANS if Tags.SEQUENCE in self.columns[name].tags else (np.inf,)

    def _first_row(self, name: str) -> int:
        return self.table.rows_of(vocabulary_of(self.columns[name])).start
