"""Two seeded, synthetic workloads with their job files.

clicks  has Criteo's shape: 13 counts and 26 hashed strings with nulls, and a label that depends on them.
lists   has the shape of MovieLens 25M after its joins: genres and a watch history on every row.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import yaml

Draw = Callable[[int], pa.Table]

COUNTS = [f"I{number}" for number in range(1, 14)]
CATEGORIES = [f"C{number}" for number in range(1, 27)]
USERS, ITEMS, TASTES = 160_000, 50_000, 50
HISTORY_LENGTH, GENRES_LENGTH = 20, 5
HELD_OUT = 0.05
SPLITS = ("train", "valid", "test")

DLRM_DIM, DLRM_LAYERS, TOWER_DIM = 16, (32, 16), 64
BATCH_SIZES = {"clicks": 4096, "lists": 1024}
# The DLRMs that benchmarks/gpu.py trains on `clicks`. The large one has the layers of MLPerf's.
GPU_SIZES: dict[str, dict[str, Any]] = {
    "small": {"embedding_dim": 16, "bottom": [32, 16], "top": [32, 16], "batch_size": 4096, "mixed_precision": False},
    "large": {
        "embedding_dim": 128,
        "bottom": [512, 256, 128],
        "top": [1024, 1024, 512, 256],
        "batch_size": 65_536,
        "mixed_precision": True,
    },
}
_SECTIONS = {
    "clicks": {
        "events": {
            "path": "events",
            "label": "label",
            "numeric": {name: {"transform": "log"} for name in COUNTS},
            "categorical": CATEGORIES,
        },
        "ranking": {
            "model": "dlrm",
            "embedding_dim": DLRM_DIM,
            "bottom": list(DLRM_LAYERS),
            "top": list(DLRM_LAYERS),
            "batch_size": BATCH_SIZES["clicks"],
            "epochs": 1,
            "calibrate": False,
            "catch_up": False,
        },
    },
    "lists": {
        "events": {"path": "events"},
        "users": {
            "id": "user",
            "multi_hot": {"history": {"vocabulary": "item", "max_length": HISTORY_LENGTH, "keep": "last"}},
        },
        "items": {"id": "item", "multi_hot": {"genres": {"max_length": GENRES_LENGTH}}, "numeric": ["popularity"]},
        "retrieval": {
            "model": "two_tower",
            "embedding_dim": TOWER_DIM,
            "batch_size": BATCH_SIZES["lists"],
            "epochs": 1,
            # The towers are what is compared.
            "signals": {"item_to_item": False, "popularity": False},
            "catch_up": False,
        },
    },
}


def write_workload(name: str, rows: int, folder: Path, rows_per_file: int = 250_000) -> Path:
    """Returns the job file's path. No file straddles two splits, so that stock Merlin can be given the same ones."""
    draw = {"clicks": _clicks, "lists": _lists}[name](np.random.default_rng(0))
    (folder / "events").mkdir(parents=True)
    held_out = round(rows * HELD_OUT)
    for order, (split, size) in enumerate(zip(SPLITS, (rows - 2 * held_out, held_out, held_out), strict=True)):
        for number, start in enumerate(range(0, size, rows_per_file)):
            path = folder / "events" / f"{order}-{split}-{number:05}.parquet"
            pq.write_table(draw(min(rows_per_file, size - start)), path)
    job = {"version": 1, "split": {"by": "row_order", "valid": HELD_OUT, "test": HELD_OUT}, **_SECTIONS[name]}
    (folder / "job.yaml").write_text(yaml.safe_dump(job, sort_keys=False))
    return folder / "job.yaml"


def split_files(folder: Path, split: str) -> list[str]:
    return sorted(str(path) for path in (folder / "events").glob(f"*-{split}-*.parquet"))


class _PowerLaw:
    """Ranks from 0, with chances that fall as a power of the rank."""

    def __init__(self, rng: np.random.Generator, choices: int, exponent: float) -> None:
        self._rng, self._bounds = rng, np.cumsum(np.arange(1, choices + 1) ** -exponent)

    def __call__(self, size: int) -> np.ndarray:
        return self._bounds.searchsorted(self._rng.uniform(0, self._bounds[-1], size))


def _clicks(rng: np.random.Generator) -> Draw:
    sizes = dict(zip(CATEGORIES, np.geomspace(1_000_000, 3, len(CATEGORIES)).round().astype(int), strict=True))
    ranks = {name: _PowerLaw(rng, size, 1.05) for name, size in sizes.items()}
    hashes = {name: pa.array(rng.bytes(4 * size).hex(" ", 4).split()) for name, size in sizes.items()}
    effects = {name: 0.25 * rng.standard_normal(size) for name, size in sizes.items()}
    slopes = dict(zip(COUNTS, rng.choice([-0.1, 0.1], len(COUNTS)), strict=True))

    def draw(rows: int) -> pa.Table:
        counts = {name: rng.geometric(1 / 20, rows).astype(np.int32) for name in COUNTS}
        values = {name: ranks[name](rows) for name in CATEGORIES}
        log_odds = sum(slopes[name] * np.log(counts[name] / 13) for name in COUNTS)
        log_odds += sum(effects[name][values[name]] for name in CATEGORIES) - 1.2
        columns = {"label": rng.binomial(1, 1 / (1 + np.exp(-log_odds))).astype(np.int8)}
        columns |= {name: _with_nulls(rng, counts[name], 0.2) for name in COUNTS}
        columns |= {name: hashes[name].take(_with_nulls(rng, values[name], 0.05)) for name in CATEGORIES}
        return pa.table(columns)

    return draw


def _lists(rng: np.random.Generator) -> Draw:
    users_by_activity, item_ranks = _PowerLaw(rng, USERS, 0.5), _PowerLaw(rng, ITEMS, 0.9)
    favourites = np.stack([rng.permutation(ITEMS) for _ in range(TASTES)])
    genre_counts = rng.integers(1, GENRES_LENGTH, ITEMS, endpoint=True)
    genres = _as_lists(rng.choice([f"genre{number}" for number in range(20)], genre_counts.sum()), genre_counts)
    popularity = _with_nulls(rng, rng.random(ITEMS), 0.1)

    def choose(users: np.ndarray) -> np.ndarray:
        return favourites[users % TASTES, item_ranks(len(users))]

    def draw(rows: int) -> pa.Table:
        users, watched = users_by_activity(rows), rng.integers(0, 2 * HISTORY_LENGTH, rows, endpoint=True)
        items = choose(users)
        columns = {"user": users, "history": _as_lists(choose(np.repeat(users, watched)), watched), "item": items}
        return pa.table({**columns, "genres": genres.take(items), "popularity": popularity.take(items)})

    return draw


def _as_lists(values: np.ndarray, lengths: np.ndarray) -> pa.Array:
    return pa.ListArray.from_arrays(pa.array(np.append(0, lengths.cumsum()), pa.int32()), values)


def _with_nulls(rng: np.random.Generator, values: np.ndarray, share: float) -> pa.Array:
    return pa.array(values, mask=rng.random(len(values)) < share)
