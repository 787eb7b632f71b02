"""Raw feature columns to model inputs, from saved statistics alone."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa

from tiercel.encoding import numeric
from tiercel.encoding.list_columns import pad_rows, slice_rows, whole
from tiercel.encoding.vocabulary import UNKNOWN, Vocabulary
from tiercel.errors import InputError

FORMAT = 1
STATISTICS = "statistics.json"


@dataclass(frozen=True)
class Rule:
    """All that was fitted for one feature."""

    kind: Literal["categorical", "multi_hot", "standard", "log", "quantiles", "vector"]
    vocabulary: str | None = None
    length: int = 0  # of a padded list or a vector
    keep: Literal["first", "last"] = "first"
    fill: float = 0.0
    mean: float = 0.0
    deviation: float = 1.0
    boundaries: tuple[float, ...] = ()


class Encoder:
    """Does what the fitted workflow does, from files that hold no pickle."""

    def __init__(self, rules: Mapping[str, Rule], vocabularies: Mapping[str, Vocabulary]) -> None:
        self.rules = dict(rules)
        self._vocabularies = dict(vocabularies)
        self._unread: dict[str, tuple[Path, int]] = {}

    @classmethod
    def load(cls, folder: str | Path) -> "Encoder":
        """Each vocabulary is read when it is first needed."""
        path = Path(folder) / STATISTICS
        saved = json.loads(path.read_text(encoding="utf-8"))
        if saved["format"] != FORMAT:
            raise InputError(f"{path} has format {saved['format']}, not {FORMAT}. Use the Tiercel that wrote it.")
        rules = {
            name: Rule(**{**rule, "boundaries": tuple(rule["boundaries"])}) for name, rule in saved["rules"].items()
        }
        encoder = cls(rules, {})
        for number, entry in enumerate(saved["vocabularies"]):
            encoder._unread[entry["name"]] = _vocabulary_path(Path(folder), number), entry["buckets"]
        return encoder

    def save(self, folder: Path) -> None:
        """Write the rules as JSON, and each vocabulary as Parquet."""
        folder.mkdir(parents=True, exist_ok=True)
        entries = []
        for number, name in enumerate(dict.fromkeys(r.vocabulary for r in self.rules.values() if r.vocabulary)):
            vocabulary = self.vocabulary(name)
            vocabulary.write(_vocabulary_path(folder, number))
            entries.append({"name": name, "buckets": vocabulary.buckets, "size": vocabulary.size})
        rules = {name: asdict(rule) for name, rule in self.rules.items()}
        saved = {"format": FORMAT, "rules": rules, "vocabularies": entries}
        (folder / STATISTICS).write_text(json.dumps(saved, indent=1, allow_nan=False), encoding="utf-8")

    def vocabulary(self, name: str) -> Vocabulary:
        """The vocabulary that the feature `name` uses, which may be shared."""
        owner = self.rules[name].vocabulary
        if owner is None:
            raise KeyError(f"the feature {name} has no vocabulary")
        if owner not in self._vocabularies:
            self._vocabularies[owner] = Vocabulary.read(*self._unread[owner])
        return self._vocabularies[owner]

    def unknown(self, name: str, codes: np.ndarray) -> np.ndarray:
        """Which codes stand for an id that is not in the vocabulary."""
        first_code = self.vocabulary(name).first_code if self.rules[name].vocabulary else UNKNOWN
        return (codes >= UNKNOWN) & (codes < first_code)

    def encode(self, table: pa.Table) -> dict[str, np.ndarray]:
        """Encode those columns of the table that are features."""
        return {name: self._encode(name, whole(table[name])) for name in table.column_names if name in self.rules}

    def encode_numbers(self, numbers: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Encode numeric features that are float64 already, with NaN for null."""
        return {name: self._scaled(self.rules[name], values) for name, values in numbers.items()}

    def _encode(self, name: str, column: pa.Array) -> np.ndarray:
        rule = self.rules[name]
        if rule.kind == "categorical":
            return self.vocabulary(name).encode(column)
        if rule.kind == "multi_hot":
            start, end = (0, rule.length) if rule.keep == "first" else (-rule.length, None)
            ids, lengths = slice_rows(column, start, end)
            return pad_rows(self.vocabulary(name).encode(ids), lengths, rule.length)
        if rule.kind == "vector":
            return numeric.dense_vectors(column, rule.length, name)
        return self._scaled(rule, numeric.as_floats(column))

    @staticmethod
    def _scaled(rule: Rule, numbers: np.ndarray) -> np.ndarray:
        values = numeric.fill_missing(numbers, rule.fill)
        if rule.kind == "quantiles":
            return numeric.quantile_codes(values, rule.boundaries)
        if rule.kind == "log":
            values = numeric.signed_log(values).astype(np.float64)
        return numeric.standardise(values, rule.mean, rule.deviation).astype(np.float32)


def _vocabulary_path(folder: Path, number: int) -> Path:
    """Numbered, since a column's name may not be a valid file name."""
    return folder / f"vocabulary-{number:05}.parquet"
