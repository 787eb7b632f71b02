"""All categorical features in one table, so that a step makes one look-up and one sparse update."""

from collections.abc import Mapping
from typing import Any

import merlin.models.tf as mm
import numpy as np
import tensorflow as tf
from merlin.schema import ColumnSchema, Schema, Tags

from tiercel.encoding.vocabulary import PADDING, UNKNOWN
from tiercel.models.noise import Noise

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


class FieldEmbeddings(mm.Block):
    """Codes to [rows, fields, dim]: a field for each scalar and each list, and several for a sequence.

    In training, each code stands in for an unknown one at its column's rate, which trains the unknown embedding.
    """

    def __init__(self, schema: Schema, table: EmbeddingTable, unknown_rates: Mapping[str, float]) -> None:
        super().__init__()
        self.table = table
        self.set_schema(schema.select_by_tag(Tags.CATEGORICAL))
        self._scalars = tuple(column.name for column in self.schema if not column.is_list)
        self._lists = tuple(column.name for column in self.schema if column.is_list)
        self._rates = np.array([unknown_rates.get(name, 0.0) for name in self._scalars], np.float32)
        self.field_names = self._scalars + tuple(name for name in self._lists for _ in self._spans(name))

    def call(self, inputs: Mapping[str, tf.Tensor], noise: Noise | None = None) -> tf.Tensor:
        return self.look_up(inputs, noise)[0]

    def look_up(
        self, inputs: Mapping[str, tf.Tensor], noise: Noise | None, summed_columns: int = 0
    ) -> tuple[tf.Tensor, tf.Tensor | None]:
        """The fields, and their first `summed_columns` summed over fields, which is cheaper to do here."""
        count = tf.shape(inputs[self.field_names[0]])[0]
        places = [tf.where(tf.not_equal(inputs[name], PADDING)) for name in self._lists]
        ids = [tf.gather_nd(inputs[n], at) + self._first_row(n) for n, at in zip(self._lists, places, strict=True)]
        if self._scalars:
            ids.append(tf.reshape(self._scalar_ids(inputs, noise), [-1]))
        distinct, slots = tf.unique(tf.concat(ids, 0))
        vectors = tf.gather(self.table.rows, distinct)
        slots = tf.split(slots, [tf.size(part) for part in ids]) if len(ids) > 1 else [slots]

        fields = [
            self._pool(vectors, name, inputs[name], at, slot)
            for name, at, slot in zip(self._lists, places, slots, strict=False)
        ]
        sums = [tf.reduce_sum(field[:, :, :summed_columns], 1) for field in fields]
        if self._scalars:
            slot = tf.reshape(slots[-1], [count, len(self._scalars)])
            fields.insert(0, tf.gather(vectors, slot))
            sums.append(tf.reduce_sum(tf.gather(vectors[:, :summed_columns], slot), 1))
        return tf.concat(fields, 1), tf.add_n(sums) if summed_columns else None

    def compute_output_shape(self, input_shape: Any) -> tf.TensorShape:
        return tf.TensorShape([None, len(self.field_names), self.table.dim])

    def _scalar_ids(self, inputs: Mapping[str, tf.Tensor], noise: Noise | None) -> tf.Tensor:
        codes = tf.transpose(tf.stack([tf.reshape(inputs[name], [-1]) for name in self._scalars]))
        if noise is not None and self._rates.any():
            codes = tf.where(noise.chance(codes, self._rates), UNKNOWN, codes)
        return codes + [self._first_row(name) for name in self._scalars]

    def _pool(self, vectors: tf.Tensor, name: str, codes: tf.Tensor, places: tf.Tensor, slots: tf.Tensor) -> tf.Tensor:
        """[rows, spans, dim], as a sparse product that never touches padding.

        A plain list is averaged. A history's weights have unit length instead, so that more evidence counts for more.
        """
        count, spans = tf.shape(codes, tf.int64)[0], self._spans(name)
        rows = places[:, 0]
        lengths = tf.gather(tf.math.count_nonzero(codes, 1, dtype=tf.int32), rows)
        # Entries come row by row, so the number of later ones in a row is the distance to that row's last.
        ages = tf.gather(tf.cumsum(tf.math.count_nonzero(codes, 1, dtype=tf.int32)), rows) - 1 - tf.range(tf.size(rows))
        indices = tf.stack([rows, tf.cast(slots, tf.int64)], 1)
        pooled = []
        for span in spans:
            decay = np.exp(-np.arange(codes.shape[1]) / span)
            norms = np.sqrt(np.cumsum(decay**2)) if self._is_history(name) else np.cumsum(decay)
            weights = tf.gather(decay.astype(np.float32), ages) / tf.gather(norms.astype(np.float32), lengths - 1)
            matrix = tf.SparseTensor(indices, weights, [count, tf.shape(vectors, tf.int64)[0]])
            pooled.append(tf.sparse.sparse_dense_matmul(matrix, vectors))
        return tf.ensure_shape(tf.stack(pooled, 1), [None, len(spans), self.table.dim])

    def _spans(self, name: str) -> tuple[float, ...]:
        return RECENCY_SPANS if Tags.SEQUENCE in self.schema[name].tags else (np.inf,)

    def _is_history(self, name: str) -> bool:
        column = self.schema[name]
        return Tags.SEQUENCE in column.tags or (Tags.USER in column.tags and vocabulary_of(column) != name)

    def _first_row(self, name: str) -> int:
        return self.table.rows_of(vocabulary_of(self.schema[name])).start
