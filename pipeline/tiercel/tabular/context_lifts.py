"""Which items go with which context, such as coffee with the morning, counted over all training events.

A ranker without a label learns from few rows. They are enough to weigh these counts, but not to find them.
"""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tiercel.store.arrays import save_array
from tiercel.tabular.columns import Rows

CONTEXT_LIFTS = "_context_lifts"  # the ranker's input
LIFTS_FILE = "lifts.json"
MOST_PAIRS, MOST_CELLS = 32, 2_000_000
_PRIOR_EVENTS = 10.0

Pair = tuple[str, str]  # a categorical feature of the event, and one of the item


def countable_pairs(context: Mapping[str, int], items: Mapping[str, int]) -> list[Pair]:
    """From each feature's number of codes. The smallest tables come first."""
    cells = {(ours, theirs): context[ours] * items[theirs] for ours in context for theirs in items}
    return sorted((pair for pair in cells if cells[pair] <= MOST_CELLS), key=cells.__getitem__)[:MOST_PAIRS]


def count_pairs(pairs: list[Pair], sizes: Mapping[str, int], batches: Iterable[Rows]) -> list[np.ndarray]:
    """For each pair, [context codes, item codes]. Several workers' counts add up."""
    counts = [np.zeros((sizes[context], sizes[item]), np.float32) for context, item in pairs]
    for rows in batches:
        for (context, item), own in zip(pairs, counts, strict=True):
            codes = rows[item].reshape(len(rows[item]), -1)
            np.add.at(own, (rows[context][:, None], codes), (codes > 0) | (rows[item].ndim == 1))
    return counts


@dataclass(frozen=True)
class ContextLifts:
    """For each pair, the log of how much more often two codes came together than chance would have it."""

    pairs: list[Pair]
    tables: list[np.ndarray]

    @classmethod
    def of_counts(cls, pairs: list[Pair], counts: Iterable[np.ndarray]) -> "ContextLifts":
        """A rare combination stays near 0."""
        tables = []
        for own in counts:
            expected = np.outer(own.sum(axis=1), own.sum(axis=0)) / max(own.sum(), 1)
            tables.append(np.log((own + _PRIOR_EVENTS) / (expected + _PRIOR_EVENTS)).astype(np.float32))
        return cls(pairs, tables)

    def added_to(self, rows: Rows) -> dict[str, np.ndarray]:
        """The rows with CONTEXT_LIFTS [rows, pairs], if there are any pairs. A list's lifts are averaged."""
        columns = []
        for (context, item), table in zip(self.pairs, self.tables, strict=True):
            codes = rows[item].reshape(len(rows[item]), -1)
            columns.append(table[rows[context][:, None], codes].sum(axis=1) / np.maximum((codes > 0).sum(axis=1), 1))
        return {**rows, CONTEXT_LIFTS: np.stack(columns, axis=1).astype(np.float32)} if columns else dict(rows)

    def save(self, folder: Path) -> None:
        """Beside the network."""
        (folder / LIFTS_FILE).write_text(json.dumps(self.pairs))
        for number, table in enumerate(self.tables):
            save_array(folder / f"lifts_{number}.npy", table)

    @classmethod
    def load(cls, folder: Path) -> "ContextLifts":
        """From a folder that holds LIFTS_FILE."""
        pairs = [(context, item) for context, item in json.loads((folder / LIFTS_FILE).read_text())]
        return cls(pairs, [np.load(folder / f"lifts_{number}.npy") for number in range(len(pairs))])
