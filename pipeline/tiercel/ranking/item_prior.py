"""Weighing the terms of the towers' prior, on the blend's own table of candidates."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from tiercel.features.popularity import HALF_LIVES, Counts
from tiercel.ranking.candidates import Choices
from tiercel.ranking.fitting import accepted_parts, best_weights, log_likelihood
from tiercel.signals.towers import ItemPrior, Towers

# The table holds likely items alone, so a weight beyond these would be a guess about all the others.
_RANGES = {"trend": (0.0, 5.0), "popularity": (-0.75, 4.0), "untrained": (-6.0, 0.0)}
_LEAST_TOWER_WEIGHT = 0.1


def fitted_prior(choices: Choices, towers: Towers, counts: Counts, free: Collection[str]) -> ItemPrior:
    """The prior with which the towers alone order the candidates best. Only accepted terms of `free` change."""
    start, nums = towers.prior, choices.candidates.item_nums
    product = choices.candidates.features[Towers.name][:, :, :1]

    def table(half_life: float, names: Collection[str]) -> Choices:
        terms = {name: own.astype(np.float32)[nums, None] for name, own in towers.terms(counts, half_life).items()}
        score = product + sum(getattr(start, name) * own for name, own in terms.items())
        return choices.with_features({Towers.name: score} | {name: terms[name] for name in terms if name in names})

    half_life = start.half_life
    if "trend" in free:
        half_life = max(HALF_LIVES, key=lambda each: log_likelihood(table(each, free)))
    weights = best_weights(table(half_life, accepted_parts(table(half_life, free))))
    unit = max(weights.pop(Towers.name)[0], _LEAST_TOWER_WEIGHT)
    moved = {name: np.clip(getattr(start, name) + own / unit, *_RANGES[name]) for name, (own,) in weights.items()}
    return replace(start, half_life=half_life, **{name: round(float(own), 2) for name, own in moved.items()})


def with_prior_of(choices: Choices, towers: Towers) -> Choices:
    """The same table, as it is with these towers' prior."""
    features = dict(choices.candidates.features)
    prior = towers.item_vectors[choices.candidates.item_nums, -1]
    features[Towers.name] = np.stack([features[Towers.name][:, :, 0], prior], axis=2)
    return choices.with_features(features)
