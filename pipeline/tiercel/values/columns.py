"""What a caller wants from a table, and how it is found among a file's names."""

import difflib
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from tiercel.errors import InputError
from tiercel.job.schema import Text, Time
from tiercel.values.codes import Codebook

Kind = Literal["id", "text", "number", "flag", "time", "id_list", "vector", "position"]
NAMES_SHOWN = 12


@dataclass(frozen=True)
class Column:
    """A column and the kind of value to read from it.

    Asking for a list's `position` unfolds the table into a row for each element. The n-th is at n seconds, as a time.
    """

    name: str
    kind: Kind
    separator: str | None = None
    time: Time | None = None
    optional: bool = False  # absent means all null
    decimal: str | None = None  # what settles `1,234`, where the column's other values do not
    codes: Codebook | None = None  # the file holds NVTabular's codes for the ids
    is_item: bool = False  # the events' item id, for which a list in brackets is an error
    text: Text | None = None  # the list or vector is made from free text


@lru_cache(maxsize=2**15)
def plain_name(name: str) -> str:
    """`User ID`, `user_id` and `userId` are one name."""
    return re.sub(r"[\s_\-\ufeff\u200b]+", "", unicodedata.normalize("NFC", name)).casefold()


def find_name(wanted: str, names: Sequence[str], where: str) -> str | None:
    """The file's own spelling of a column's name. An exact match wins."""
    matches = [name for name in names if name == wanted]
    matches = matches or [name for name in names if plain_name(name) == plain_name(wanted)]
    if len(matches) > 1:
        raise InputError(f"{where} has {len(matches)} columns named {wanted!r}. Rename all but one.")
    return matches[0] if matches else None


def missing_column(wanted: str, names: Sequence[str], where: str, may_lack_header: bool = False) -> InputError:
    """The error for a column that a file lacks, with the nearest name that it has."""
    shown = ", ".join(repr(name[:40]) for name in names[:NAMES_SHOWN])
    more = f" and {len(names) - NAMES_SHOWN:,} more" if len(names) > NAMES_SHOWN else ""
    nearest = difflib.get_close_matches(wanted, [name[:200] for name in names], n=1)
    otherwise = ", or set `csv.columns` if the file has no header" if may_lack_header else ""
    remedy = f"Did you mean {nearest[0]!r}?" if nearest else f"Name one of those in the job{otherwise}."
    return InputError(f"{where} has no column {wanted!r}; it has {shown}{more}. {remedy}")
