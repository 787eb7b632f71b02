"""Limits on input, far above real use. They keep a wrong file from taking all the memory."""

from collections.abc import Sized

from tiercel.errors import InputError
from tiercel.job.shorthand import MAX_COLUMNS

MAX_LINE_BYTES = 16 * 2**20
MAX_ID_BYTES = 8_192
MAX_WORKBOOK_BYTES = 2**30
MAX_LIST_LENGTH = 1_000_000
BLOCK_BYTES = 4 * 2**20
PIECE_ROWS = 262_144
PIECE_VALUES = 16_000_000


def check_column_count(names: Sized, where: str) -> None:
    """Refuse a file with more columns than the limit."""
    if len(names) > MAX_COLUMNS:
        raise InputError(
            f"{where} has {len(names):,} columns; the limit is {MAX_COLUMNS:,}. Export only those that the job uses."
        )
