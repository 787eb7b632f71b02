"""What every format's reader hands over."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa


class BadRow(NamedTuple):
    """A row that cannot be read, with its line or record in the file."""

    number: int
    problem: str  # a cause, then a remedy
    text: str


@dataclass(frozen=True)
class RawBatch:
    """Consecutive rows of one file."""

    columns: dict[str, pa.Array]  # by the file's own names, not yet typed
    numbers: Sequence[int]  # each row's line or record in the file, from 1
    malformed: list[BadRow] = field(default_factory=list)
