"""What a Merlin schema's columns mean to a model."""

from collections.abc import Iterator

import numpy as np
from merlin.schema import ColumnSchema, Schema, Tags

from tiercel.encoding.vocabulary import UNKNOWN
from tiercel.store.mapped import blocks

# A sequence is pooled once for each span, with weights that fall by e over that many entries.
RECENCY_SPANS = (3.0, 12.0, np.inf)
# A vector feature is scaled down to this length, so that it cannot swamp the other features.
LONGEST_VECTOR = 4.0


def vocabulary_of(column: ColumnSchema) -> str:
    """The name of the vocabulary that a categorical column's codes come from. Columns may share one."""
    return column.int_domain.name or column.name


def vocabulary_sizes(schema: Schema) -> dict[str, int]:
    """How many codes each vocabulary has, in the order of the columns."""
    sizes: dict[str, int] = {}
    for column in schema.select_by_tag(Tags.CATEGORICAL):
        name = vocabulary_of(column)
        sizes[name] = max(sizes.get(name, 0), column.int_domain.max + 1, UNKNOWN + 1)
    return sizes


def table_rows(schema: Schema) -> dict[str, slice]:
    """Each vocabulary's rows in one embedding table, where they lie one after another."""
    rows, first = {}, 0
    for name, size in vocabulary_sizes(schema).items():
        rows[name] = slice(first, first + size)
        first += size
    return rows


def first_rows(
    schema: Schema, dim: int, deviation: float | np.ndarray, seed: int
) -> Iterator[tuple[slice, np.ndarray]]:
    """The embeddings before training, a block at a time. They are the same in both frameworks, sharded or not."""
    rng, shape = np.random.default_rng(seed), (sum(vocabulary_sizes(schema).values()), dim)
    for place, block in blocks(np.broadcast_to(np.float32(0), shape)):
        values = rng.standard_normal(block.shape, np.float32)
        values *= deviation
        yield place, values


def is_history(column: ColumnSchema) -> bool:
    """Whether a column lists what a user did, as against describing a user or an item."""
    borrows = Tags.USER in column.tags and holds_codes(column) and vocabulary_of(column) != column.name
    return column.is_list and (Tags.SEQUENCE in column.tags or borrows)


def descriptive(schema: Schema) -> list[ColumnSchema]:
    """The categorical columns that are not histories."""
    return [column for column in schema.select_by_tag(Tags.CATEGORICAL) if not is_history(column)]


def numeric_columns(schema: Schema) -> Schema:
    """The numeric and vector features."""
    return schema.excluding_by_tag(Tags.CATEGORICAL).excluding_by_tag(Tags.TARGET)


def holds_codes(column: ColumnSchema) -> bool:
    """Whether a model takes the column as integers. It takes every other as float32."""
    return Tags.CATEGORICAL in column.tags and Tags.TARGET not in column.tags


def row_shape(column: ColumnSchema) -> list[int]:
    """The shape of one row's value: [] or [length]."""
    return [int(column.shape.dims[1].max)] if column.is_list else []


def sample_rows(schema: Schema, rows: int) -> dict[str, np.ndarray]:
    """Valid input for a model, with lists of several lengths, to build it with and to check its export."""
    rng = np.random.default_rng(rows)
    batch: dict[str, np.ndarray] = {}
    for column in schema:
        shape = [rows, *row_shape(column)]
        if not holds_codes(column):
            batch[column.name] = rng.standard_normal(shape, np.float32)
            continue
        batch[column.name] = rng.integers(1, max(column.int_domain.max, UNKNOWN), shape, np.int32, endpoint=True)
        if column.is_list:
            batch[column.name] *= np.arange(shape[1]) <= np.arange(rows)[:, None]
    return batch


class Fields:
    """How categorical columns become vectors: one for each scalar and each list, and several for a sequence.

    Lists are averaged. With `histories_add_up` a history's weights have unit length instead, so that more evidence
    counts for more.
    """

    def __init__(self, schema: Schema, histories_add_up: bool = False) -> None:
        self.columns = schema.select_by_tag(Tags.CATEGORICAL)
        self.scalars = tuple(column.name for column in self.columns if not column.is_list)
        self.lists = tuple(column.name for column in self.columns if column.is_list)
        self._histories_add_up = histories_add_up
        self.names = self.scalars + tuple(name for name in self.lists for _ in self._spans(name))

    def pooling(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Two [spans, length] arrays. An entry's weight is the first at its age, over the second at the oldest age."""
        column = self.columns[name]
        ages, spans = np.arange(row_shape(column)[0]), np.array(self._spans(name))
        decay = np.exp(-ages / spans[:, None]).astype(np.float32)
        if self._histories_add_up and is_history(column):
            return decay, np.sqrt(np.cumsum(decay**2, axis=1))
        return decay, np.cumsum(decay, axis=1)

    def sides(self) -> list[tuple[str, ...]]:
        """The columns that describe the user, and those that describe the item."""
        describing = descriptive(self.columns)
        return [tuple(column.name for column in describing if tag in column.tags) for tag in (Tags.USER, Tags.ITEM)]

    def _spans(self, name: str) -> tuple[float, ...]:
        return RECENCY_SPANS if Tags.SEQUENCE in self.columns[name].tags else (np.inf,)
