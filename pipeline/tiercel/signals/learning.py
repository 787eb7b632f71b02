"""Learning the blend's weights from what validation users chose among their candidates."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.optimize
import scipy.special

from tiercel.signals.blend import SIGNALS, TOWERS, Pool, Weights

# Where validation says too little. These do fairly on most logs.
DEFAULT_WEIGHTS: Weights = {
    TOWERS: (0.6, 0.6),
    **dict.fromkeys(("next_item", "item_to_item", "co_occurrence"), (0.5, 0.3, 0.0)),
}
LEAST_USERS = 30
MOST_CHOICES = 12_000
_PRECISION = 10.0  # of the prior on each weight, for features of unit deviation
_CHANCE = 0.05  # that a signal which is only noise is kept
_SHARPNESS = 4.0  # of the soft comparison of two scores, by which a rank becomes differentiable
_FADING_RANK = 15.0


@dataclass(frozen=True)
class Choices:
    """Users' candidates, and `gains` [users, candidates]: what each would add to its user's NDCG in first place."""

    pool: Pool
    gains: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence["Choices"]) -> "Choices":
        """The users who chose one of their candidates. The others say nothing about an order."""
        width, kept = max(part.gains.shape[1] for part in parts), [part.gains.any(axis=1) for part in parts]

        def stacked(arrays: list[np.ndarray], filler: int = 0) -> np.ndarray:
            whole = np.full((sum(map(np.count_nonzero, kept)), width, *arrays[0].shape[2:]), filler, arrays[0].dtype)
            start = 0
            for array, rows in zip(arrays, kept, strict=True):
                whole[start : start + rows.sum(), width - array.shape[1] :] = array[rows]
                start += rows.sum()
            return whole

        features = {name: stacked([part.pool.features[name] for part in parts]) for name in parts[0].pool.features}
        pool = Pool(stacked([part.pool.item_nums for part in parts], -1), features)
        return cls(pool, stacked([part.gains for part in parts]))


def helpful_signals(choices: Choices) -> list[str]:
    """Each signal in turn is dropped, unless the choices are likelier with it by more than chance would make them."""
    model = _ChoiceModel(choices)
    kept = [name for name in SIGNALS if name in choices.pool.features]
    weights = model.likeliest([TOWERS, *kept], np.zeros(model.width))
    for name in list(kept):
        others = [other for other in kept if other != name]
        without = model.likeliest([TOWERS, *others], weights)
        gains = model.log_likelihoods(weights) - model.log_likelihoods(without)
        # For a signal that is only noise, this is chi-squared, however a user's own choices depend on each other.
        statistic = 4 * max(gains.sum(), 0) ** 2 / max(gains @ gains, 1e-12)
        if scipy.special.chdtrc(choices.pool.features[name].shape[2], statistic) > _CHANCE:
            kept, weights = others, without
    return kept


def best_weights(choices: Choices) -> dict[str, list[float]]:
    """The likeliest weights, moved towards those with the best NDCG: a list's head matters more than its tail."""
    model = _ChoiceModel(choices)
    start = model.likeliest(list(choices.pool.features), np.zeros(model.width))

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = model.smooth_ndcg(weights)
        moved = weights - start
        return _PRECISION * moved @ moved / 2 - value, _PRECISION * moved - gradient

    weights = scipy.optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxfun": 25}).x
    return {name: (weights / model.deviations)[columns].tolist() for name, columns in model.columns.items()}


class _ChoiceModel:
    """A softmax over each user's candidates. Weights are for features scaled to unit deviation within a user."""

    def __init__(self, choices: Choices) -> None:
        self._present = choices.pool.item_nums >= 0
        self._gains = (choices.gains / choices.gains.sum(axis=1).mean()).astype(np.float32)
        features = np.concatenate(list(choices.pool.features.values()), axis=2, dtype=np.float32)
        present = self._present[:, :, None]
        features *= present
        features -= present * (features.sum(axis=1, keepdims=True) / present.sum(axis=1, keepdims=True, dtype="f"))
        self.width = features.shape[2]
        self._features = features.reshape(-1, self.width)
        deviations = np.sqrt(np.einsum("ij,ij->j", self._features, self._features, dtype=float) / present.sum())
        self.deviations = np.where(deviations > 1e-4, deviations, np.inf)  # A constant gets no weight.
        self._features /= self.deviations.astype(np.float32)
        ends = np.cumsum([own.shape[2] for own in choices.pool.features.values()])
        self.columns = dict(zip(choices.pool.features, np.split(np.arange(self.width), ends[:-1]), strict=True))

    def log_likelihoods(self, weights: np.ndarray) -> np.ndarray:
        """[users]"""
        return (self._gains * self._log_chances(weights)).sum(axis=1, dtype=np.float64)

    def likeliest(self, names: Sequence[str], start: np.ndarray) -> np.ndarray:
        """The weights of greatest posterior, where only the features of `names` may have any."""
        free = np.isin(np.arange(self.width), np.concatenate([self.columns[name] for name in names]))
        totals = self._gains.sum(axis=1, keepdims=True)

        def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
            logs = self._log_chances(weights)
            value = _PRECISION * weights @ weights / 2 - (self._gains * logs).sum(dtype=np.float64)
            gradient = (np.exp(logs) * totals - self._gains).ravel() @ self._features + _PRECISION * weights
            return value, gradient * free

        options = {"maxfun": 80, "ftol": 1e-6}
        return scipy.optimize.minimize(loss, start * free, jac=True, method="L-BFGS-B", options=options).x

    def smooth_ndcg(self, weights: np.ndarray) -> tuple[float, np.ndarray]:
        """The sum over users, with soft ranks and a soft cut-off, and its gradient."""
        scores = self._scores(weights)
        users, chosen = self._gains.nonzero()
        stride = -(-len(users) // MOST_CHOICES)
        users, chosen = users[::stride], chosen[::stride]
        gains = self._gains[users, chosen] * stride
        ahead = scipy.special.expit(np.float32(_SHARPNESS) * (scores[users] - scores[users, chosen, None]))
        ranks = ahead.sum(axis=1) - 0.5  # from 0; an item is half ahead of itself
        fading, logs = 1 / (1 + (ranks / _FADING_RANK) ** 2), np.log2(ranks + 2)
        by_rank = -fading / logs * (2 * ranks * fading / _FADING_RANK**2 + 1 / (logs * (ranks + 2) * np.log(2)))
        by_score = ahead * (1 - ahead) * (_SHARPNESS * by_rank * gains).astype(np.float32)[:, None]
        by_score[np.arange(len(users)), chosen] -= by_score.sum(axis=1)
        gradient, firsts = np.zeros_like(scores), np.flatnonzero(np.diff(users, prepend=-1))
        gradient[users[firsts]] = np.add.reduceat(by_score, firsts)
        return float((gains * fading / logs).sum(dtype=np.float64)), gradient.ravel() @ self._features

    def _scores(self, weights: np.ndarray) -> np.ndarray:
        scores = (self._features @ weights.astype(np.float32)).reshape(self._present.shape)
        return np.where(self._present, scores, np.float32(-1e4))

    def _log_chances(self, weights: np.ndarray) -> np.ndarray:
        return scipy.special.log_softmax(self._scores(weights), axis=1)
