"""A type for each column of a text file, so that a query can compare and add. `007` is no number, and stays text."""

from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from tiercel.values.arrow import matches
from tiercel.values.numbers import decimal_marks, raises_doubt

_WHOLE = r"-?(0|[1-9]\d{0,17})"
_DAY = r"[12]\d{3}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])"
_MOMENT = rf"{_DAY}[ T]([01]\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d{{1,9}})?)?"
# A column gets the first type that all its values fit.
_PATTERNS = {
    "BIGINT": r"0|-?[1-9]\d{0,17}",
    **{f"DECIMAL(38, {scale})": rf"{_WHOLE}\.\d{{{scale}}}" for scale in range(1, 13)},
    "DOUBLE": r"-?(0|[1-9]\d{0,14})(\.\d+)?([eE]-\d+)?",
    "DATE": _DAY,
    "TIMESTAMP": _MOMENT,
    "TIMESTAMPTZ": rf"{_MOMENT}(Z|[+-]\d\d(:?\d\d)?)",
}
_NUMBERS = [kind for kind in _PATTERNS if kind.startswith(("DECIMAL", "DOUBLE"))]


@dataclass
class TextType:
    """What one column can still be, after the values that it has been shown."""

    possible: list[str] = field(default_factory=lambda: list(_PATTERNS))
    _has_values: bool = False
    _is_doubtful: bool = False  # `2.500` may be 2,500
    _proves_point: bool = False

    @classmethod
    def of(cls, is_id: bool, decimal: str | None) -> "TextType":
        """An id may be only a whole number, since no other type keeps every spelling."""
        kinds = ["BIGINT"] if is_id else [kind for kind in _PATTERNS if decimal != "," or kind not in _NUMBERS]
        return cls(kinds, _proves_point=decimal == ".")

    @property
    def name(self) -> str:
        """In DuckDB's SQL."""
        kind = self.possible[0] if self.possible and self._has_values else "VARCHAR"
        return "VARCHAR" if kind in _NUMBERS and self._is_doubtful and not self._proves_point else kind

    def show(self, text: pa.Array) -> None:
        """Take further values into account."""
        if not self.possible or not len(text := text.drop_null()):
            return
        self._has_values = True
        self.possible = [kind for kind in self.possible if matches(text[:8], f"^({_PATTERNS[kind]})$").all()]
        if self.possible[:1] == ["BIGINT"] and matches(text, f"^({_PATTERNS['BIGINT']})$").all():
            too_long = pc.max(pc.binary_length(text)).as_py() > 15
            self.possible = [kind for kind in self.possible if not (too_long and kind == "DOUBLE")]
            return
        self.possible = [kind for kind in self.possible if matches(text, f"^({_PATTERNS[kind]})$").all()]
        if set(self.possible) & set(_NUMBERS) and not self._proves_point:
            self._is_doubtful |= raises_doubt(text)
            self._proves_point = "." in decimal_marks(text)
