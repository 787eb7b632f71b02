"""The encoded features that these models read."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from tiercel.encoding.vocabulary import PADDING

Rows = Mapping[str, np.ndarray]  # each column is [rows] or [rows, length]


@dataclass(frozen=True)
class Columns:
    """`sizes` says how many codes each categorical column has. `numeric` names the numbers and the vectors."""

    sizes: dict[str, int]
    numeric: list[str]

    @property
    def slot_count(self) -> int:
        """A slot is a code's place in one table for all columns. Columns that share a vocabulary share no slots."""
        return sum(self.sizes.values())

    def slots(self, rows: Rows) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each categorical column, its slots and which of them are not padding, both [rows, length]."""
        first = 0
        for name, size in self.sizes.items():
            codes = rows[name].reshape(len(rows[name]), -1)
            present = codes != PADDING if rows[name].ndim > 1 else np.ones(codes.shape, bool)
            yield codes.astype(np.int64) + first, present
            first += size

    def numbers(self, rows: Rows) -> np.ndarray:
        """float32 [rows, width]: the numbers and the vectors, side by side."""
        count = row_count(rows)
        pieces = [rows[name].reshape(count, -1).astype(np.float32) for name in self.numeric]
        return np.hstack([np.empty((count, 0), np.float32), *pieces])


def row_count(rows: Rows) -> int:
    """The length that all the columns share."""
    return len(next(iter(rows.values())))


def take(rows: Rows, chosen: np.ndarray | slice) -> dict[str, np.ndarray]:
    """Some rows, by their positions or by a mask."""
    return {name: values[chosen] for name, values in rows.items()}
