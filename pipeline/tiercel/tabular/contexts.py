"""Predictions for rows that lack some features of the event: the average over the contexts that training saw.

A null is no stand-in. A model that never met one gives it an arbitrary effect.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.optimize import nnls

from tiercel.store.arrays import save_array
from tiercel.tabular.columns import Rows, row_count, take

CONTEXTS_FILE = "contexts.json"
# Contexts are added until the average is this near the true one, as a share of how far rows differ, or there are so
# many. Reranking makes do with the quick average.
MOST, TOLERANCE = 16, 0.002
MOST_QUICK, QUICK_TOLERANCE = 4, 0.1
_SORTED, _CANDIDATES, _PROBES = 4_096, 256, 64
_ROWS_AT_ONCE = 32_768

Predict = Callable[[Rows], dict[str, np.ndarray]]  # each label's predictions, [rows]


@dataclass(frozen=True)
class Contexts:
    """A few contexts that stand for all. Each set of weights adds up to 1, and the quick one has more zeros."""

    rows: dict[str, np.ndarray]
    weights: np.ndarray  # [contexts]
    quick_weights: np.ndarray  # [contexts]

    @classmethod
    def choose(
        cls, predict: Predict, rows: Rows, names: Sequence[str], seed: int, usual: Sequence[str] = ()
    ) -> "Contexts":
        """From training `rows`, whose columns `names` are the context. Most rows to be scored have the `usual`."""
        rng = np.random.default_rng(seed)
        contexts = take({name: rows[name] for name in names}, rng.permutation(row_count(rows))[:_SORTED])
        probes = take(rows, rng.integers(0, row_count(rows), _PROBES))
        # Evenly spaced in the order of their effect, a few contexts have the same mean as all.
        effects = next(iter(predict(_crossed(take(probes, slice(2)), contexts)).values())).reshape(2, -1).sum(axis=0)
        places = ((np.arange(_CANDIDATES) + 0.5) * len(effects) / _CANDIDATES).astype(int)
        candidates = take(contexts, effects.argsort(kind="stable")[places])
        crossed = _crossed(probes, candidates)
        # Some probes keep a part of their own context, as a request may give one.
        for name in names if len(names) > 1 else ():
            is_given = (rng.random(_PROBES) < 0.5) & (np.arange(_PROBES) % 2 == 1)
            if name in usual:
                is_given = np.arange(_PROBES) % 4 != 3 if len(usual) < len(names) else np.zeros(_PROBES, bool)
            is_given = is_given.repeat(_CANDIDATES)
            crossed[name][is_given] = probes[name].repeat(_CANDIDATES, axis=0)[is_given]
        tables = [own.reshape(_PROBES, _CANDIDATES).astype(np.float64) for own in predict(crossed).values()]
        errors = np.vstack([(own - own.mean(axis=1)[:, None]) / (own.mean(axis=1).std() + 1e-9) for own in tables])
        weights, quick = _mix(errors, MOST, TOLERANCE), _mix(errors, MOST_QUICK, QUICK_TOLERANCE)
        used = weights + quick > 0
        return cls(take(candidates, used), weights[used], quick[used])

    def average(self, predict: Predict, rows: Rows, quick: bool = False) -> dict[str, np.ndarray]:
        """Predictions for at least one row, averaged over whichever of the context's columns the rows lack."""
        weights = self.quick_weights if quick else self.weights
        absent = take({name: own for name, own in self.rows.items() if name not in rows}, weights > 0)
        if not absent:
            return predict(rows)
        weights, parts = weights[weights > 0], []
        step = _ROWS_AT_ONCE // len(weights)
        for start in range(0, row_count(rows), step):
            found = predict(_crossed(take(rows, slice(start, start + step)), absent))
            parts.append({name: (own.reshape(-1, len(weights)) * weights).sum(axis=1) for name, own in found.items()})
        return {name: np.concatenate([part[name] for part in parts]).astype(np.float32) for name in parts[0]}

    def save(self, folder: Path) -> None:
        """Beside the network."""
        record = {"columns": list(self.rows), "weights": self.weights.tolist(), "quick": self.quick_weights.tolist()}
        (folder / CONTEXTS_FILE).write_text(json.dumps(record, indent=1))
        for number, values in enumerate(self.rows.values()):
            save_array(folder / f"contexts_{number}.npy", values)

    @classmethod
    def load(cls, folder: Path) -> "Contexts":
        """From a folder that holds CONTEXTS_FILE."""
        record = json.loads((folder / CONTEXTS_FILE).read_text())
        rows = {name: np.load(folder / f"contexts_{number}.npy") for number, name in enumerate(record["columns"])}
        return cls(rows, np.array(record["weights"]), np.array(record["quick"]))


def _crossed(rows: Rows, contexts: Rows) -> dict[str, np.ndarray]:
    """The first row in every context, then the second, and so on."""
    own, others = np.divmod(np.arange(row_count(rows) * row_count(contexts)), row_count(contexts))
    return take(rows, own) | take(contexts, others)


def _mix(errors: np.ndarray, most: int, tolerance: float) -> np.ndarray:
    """[contexts]: weights, of which at most `most` are above 0, under which `errors` [probes, contexts] cancel out."""
    chosen, shares = [int(np.square(errors).sum(axis=0).argmin())], np.ones(1)
    while len(chosen) < most and np.square(left := errors[:, chosen] @ shares).mean() > tolerance**2:
        steps = errors - left[:, None]
        gains = np.maximum(-left @ steps, 0) ** 2 / (np.square(steps).sum(axis=0) + 1e-12)
        gains[chosen] = -1
        chosen.append(int(gains.argmax()))
        # With a row that asks for a sum of 1, the best shares come out right but for their scale.
        system = np.vstack([errors[:, chosen] / np.linalg.norm(errors[:, chosen[0]]), np.ones(len(chosen))])
        shares = nnls(system, np.r_[np.zeros(len(errors)), 1], maxiter=1_000)[0]
        shares /= shares.sum()
    return np.bincount(chosen, shares, errors.shape[1])
