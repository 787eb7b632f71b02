"""Fitting an order to what validation users chose, and the one rule by which a part of it is accepted."""

from collections.abc import Collection, Sequence

import numpy as np
import scipy.optimize
import scipy.sparse
import scipy.special

from tiercel import progress
from tiercel.evaluate.retrieval_metrics import LEAST_USERS
from tiercel.ranking.candidates import Choices

MOST_CHOICES = 12_000
_USERS_FOR_A_CURVATURE = 400
# Of the prior on each weight, for features of unit deviation. It shrinks signals that agree towards an even mix.
_PRECISION = 10.0
_CHANCE = 0.05  # that a part which is only noise is accepted
_SHARPNESS = 4.0  # of the soft comparison of two scores, by which a rank becomes differentiable
_FADING_RANK = 15.0
_MOST_TRIES = 25  # of weights, in the search for the best NDCG


def are_enough(choices: Choices | None) -> bool:
    """Whether anything may be decided by them."""
    return choices is not None and choices.choosers >= LEAST_USERS


def accepted_parts(choices: Choices, standing: Collection[str] = ()) -> list[str]:
    """The table's first part, the `standing` ones, and each other that makes the choices likelier than chance would.

    They are tried in turn, so of two that say the same, the later stays.
    """
    model, weights = _likeliest_fit(choices)
    kept = list(model.columns)
    tried = [name for name in kept[1:] if name not in standing]
    for name in progress.one_by_one("trying each part of the order", tried, len(tried)):
        others = [other for other in kept if other != name]
        without = model.likeliest(others, weights)
        gains = model.log_likelihoods(weights) - model.log_likelihoods(without)
        gains = gains if choices.users is None else np.bincount(choices.users, gains)
        # For a part that is only noise, this is chi-squared, however a user's own choices depend on each other.
        statistic = 4 * max(gains.sum(), 0) ** 2 / max(gains @ gains, 1e-12)
        if scipy.special.chdtrc(len(model.columns[name]), statistic) > _CHANCE:
            kept, weights = others, without
    return kept


def log_likelihood(choices: Choices) -> float:
    """Of the choices under the likeliest weights, for comparing tables of the same candidates."""
    model, weights = _likeliest_fit(choices)
    return float(model.log_likelihoods(weights).sum())


def likeliest_scores(choices: Choices) -> dict[str, np.ndarray]:
    """Each part's term of the likeliest scores, [rows, candidates, 1]."""
    model, weights = _likeliest_fit(choices)
    plain = (weights / model.deviations).astype(np.float32)
    return {name: own @ plain[model.columns[name], None] for name, own in choices.candidates.features.items()}


def best_weights(choices: Choices) -> dict[str, list[float]]:
    """The likeliest weights, moved towards those with the best NDCG: a list's head matters more than its tail."""
    model, start = _likeliest_fit(choices)

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = model.smooth_ndcg(weights)
        moved = weights - start
        advance(1)
        return _PRECISION * moved @ moved / 2 - value, _PRECISION * moved - gradient

    with progress.step("weighing the parts of the order", _MOST_TRIES, "tries") as advance:
        weights = scipy.optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxfun": _MOST_TRIES}).x
    return {name: (weights / model.deviations)[columns].tolist() for name, columns in model.columns.items()}


def _likeliest_fit(choices: Choices) -> tuple["_ChoiceModel", np.ndarray]:
    model = _ChoiceModel(choices)
    return model, model.likeliest(list(model.columns), np.zeros(model.width))


class _ChoiceModel:
    """A softmax over each user's candidates. Weights are for features scaled to unit deviation within a user."""

    def __init__(self, choices: Choices) -> None:
        self._present = choices.candidates.item_nums >= 0
        self._gains = (choices.gains / choices.gains.sum(axis=1).mean()).astype(np.float32)
        features = np.concatenate(list(choices.candidates.features.values()), axis=2, dtype=np.float32)
        present = self._present[:, :, None]
        features *= present
        features -= present * (features.sum(axis=1, keepdims=True) / present.sum(axis=1, keepdims=True, dtype="f"))
        self.width = features.shape[2]
        self._features = features.reshape(-1, self.width)
        deviations = np.sqrt(np.einsum("ij,ij->j", self._features, self._features, dtype=float) / present.sum())
        self.deviations = np.where(deviations > 1e-4, deviations, np.inf)  # A constant gets no weight.
        self._features /= self.deviations.astype(np.float32)
        ends = np.cumsum([own.shape[2] for own in choices.candidates.features.values()])
        self.columns = dict(zip(choices.candidates.features, np.split(np.arange(self.width), ends[:-1]), strict=True))

    def log_likelihoods(self, weights: np.ndarray) -> np.ndarray:
        """[users]"""
        return (self._gains * self._log_chances(weights)).sum(axis=1, dtype=np.float64)

    def likeliest(self, names: Sequence[str], start: np.ndarray) -> np.ndarray:
        """The weights of greatest posterior, where only the features of `names` may have any."""
        free = np.concatenate([self.columns[name] for name in names])
        totals = self._gains.sum(axis=1, keepdims=True)

        def widened(own: np.ndarray) -> np.ndarray:
            return np.bincount(free, own, self.width)

        def loss(own: np.ndarray) -> tuple[float, np.ndarray]:
            weights = widened(own)
            logs, pull = self._log_chances(weights), _PRECISION * weights
            value = pull @ weights / 2 - (self._gains * logs).sum(dtype=np.float64)
            return value, ((np.exp(logs) * totals - self._gains).ravel() @ self._features + pull)[free]

        def curvature(own: np.ndarray) -> np.ndarray:
            """From a sample of the users, which slows the search a little and does not move its end."""
            some = slice(None, None, -(-len(totals) // _USERS_FOR_A_CURVATURE))
            features = self._features.reshape(len(totals), -1, self.width)[some]
            scores = np.where(self._present[some], features @ widened(own).astype(np.float32), np.float32(-1e4))
            chances = scipy.special.softmax(scores, axis=1)
            spread = (features - chances[:, None] @ features) * np.sqrt(chances * totals[some])[:, :, None]
            spread = spread.reshape(-1, self.width)
            of_choices = (spread.T @ spread)[np.ix_(free, free)] * (len(totals) / len(chances))
            return of_choices + _PRECISION * np.eye(len(free))

        options = {"maxiter": 30, "gtol": 1e-3 * len(totals)}
        found = scipy.optimize.minimize(
            loss, start[free], jac=True, hess=curvature, method="trust-exact", options=options
        )
        return widened(found.x)

    def smooth_ndcg(self, weights: np.ndarray) -> tuple[float, np.ndarray]:
        """The sum over users, with soft ranks and a soft cut-off, and its gradient."""
        scores = self._scores(weights)
        users, chosen = self._gains.nonzero()
        stride = -(-len(users) // MOST_CHOICES)
        users, chosen = users[::stride], chosen[::stride]
        gains = self._gains[users, chosen] * stride
        # From -1 for an item that is far behind the chosen one to 1: a sigmoid, by NumPy's much quicker tanh.
        leads = scores[users]
        leads -= scores[users, chosen, None]
        leads *= _SHARPNESS / 2
        np.tanh(leads, out=leads)
        ranks = (leads.sum(axis=1) + leads.shape[1] - 1) / 2  # from 0; an item is half ahead of itself
        fading, logs = 1 / (1 + (ranks / _FADING_RANK) ** 2), np.log2(ranks + 2)
        by_rank = -fading / logs * (2 * ranks * fading / _FADING_RANK**2 + 1 / (logs * (ranks + 2) * np.log(2)))
        by_score = np.subtract(1, np.square(leads, out=leads), out=leads)
        by_score *= (_SHARPNESS / 4 * by_rank * gains).astype(np.float32)[:, None]
        by_score[np.arange(len(users)), chosen] -= by_score.sum(axis=1)
        owners = scipy.sparse.csr_matrix(
            (np.ones(len(users), "f"), (users, range(len(users)))), (len(scores), len(users))
        )
        gradient = owners @ by_score
        return float((gains * fading / logs).sum(dtype=np.float64)), gradient.ravel() @ self._features

    def _scores(self, weights: np.ndarray) -> np.ndarray:
        scores = (self._features @ weights.astype(np.float32)).reshape(self._present.shape)
        return np.where(self._present, scores, np.float32(-1e4))

    def _log_chances(self, weights: np.ndarray) -> np.ndarray:
        return scipy.special.log_softmax(self._scores(weights), axis=1)
