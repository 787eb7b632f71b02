"""Small models that test a guess about a column on the sample. Each row is predicted from the others alone."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tiercel.propose.column_profiles import Profile
from tiercel.values.list_values import as_lists

_PRIOR_ROWS = 2.0
_CLEAR = 3.0  # standard errors
_BINS = 32
_GIVEN_AWAY, _GIVEN_AWAY_TOGETHER = 0.6, 0.85  # shares of the label's variance
_FOREST_ROWS, _FOREST_COLUMNS = 5_000, 40


@dataclass(frozen=True)
class Outcomes:
    """What a column may foretell: for some of its `rows`, the label or its mean over that row's events."""

    rows: np.ndarray
    values: np.ndarray

    @classmethod
    def by_row(cls, row_of_event: np.ndarray, labels: np.ndarray) -> "Outcomes":
        """`row_of_event` is -1 for an event without a row."""
        rows, places = np.unique(row_of_event[row_of_event >= 0], return_inverse=True)
        return cls(
            rows, np.bincount(places, labels[row_of_event >= 0], len(rows)) / np.bincount(places, None, len(rows))
        )

    def gains(self, predictions: np.ndarray) -> np.ndarray:
        """[rows]: by how much less than their mean these miss the values, squared."""
        return (self.values - self.values.mean()) ** 2 - (self.values - predictions) ** 2

    def by_group(self, groups: np.ndarray, values: np.ndarray | None = None) -> np.ndarray:
        """For each of the `values`, the mean of the others in its group, shrunk towards that of all."""
        values, groups = self.values if values is None else values, np.unique(groups, return_inverse=True)[1]
        others = np.bincount(groups, values)[groups] - values + _PRIOR_ROWS * self.values.mean()
        return others / (np.bincount(groups)[groups] - 1 + _PRIOR_ROWS)

    def depend_on(self, column: Profile) -> bool:
        """Whether the column's values foretell them beyond chance."""
        return len(self.rows) > 1 and _is_clear(self.gains(self.by_group(column.codes[self.rows])))


def gives_away(column: Profile, labels: Outcomes) -> bool:
    """Whether most of the label can be read off the column: by its size, its value, or whether it is null."""
    readings = [column.codes, column.codes < 0]
    if len(numbers := column.known_numbers):
        readings.append(np.quantile(numbers, np.linspace(0, 1, _BINS)).searchsorted(column.numbers))
    best = max(labels.gains(labels.by_group(own[labels.rows])).mean() for own in readings)
    return bool(best > _GIVEN_AWAY * labels.values.var())


def follows_label(column: Profile, labels: Outcomes) -> bool:
    """Whether the column hardly leaves its usual value but after a positive label, as a share follows a click."""
    codes, positive = column.codes[labels.rows] + 1, labels.values == 1
    if positive.all() or not positive.any():
        return False
    unusual = codes != np.bincount(codes[~positive]).argmax()
    return (
        unusual[positive].sum() >= 10
        and unusual[positive].mean() > 8 * (unusual[~positive].sum() + 1) / (~positive).sum()
    )


def give_away_together(columns: Sequence[Profile], labels: Outcomes) -> Profile | None:
    """Where trees read the label off several columns, as off a price and what was paid: the one they need most."""
    columns = [own for own in columns if own.numbers is not None or len(own.words) <= _BINS][:_FOREST_COLUMNS]
    if len(columns) < 2 or len(labels.rows) < 200 or not labels.values.var():
        return None
    from sklearn.ensemble import RandomForestRegressor  # It takes a second.

    some = np.random.default_rng(0).permutation(len(labels.rows))[:_FOREST_ROWS]
    values = np.column_stack(
        [(own.codes if own.numbers is None else own.numbers)[labels.rows[some]] for own in columns]
    )
    values, goals, half = np.nan_to_num(values, nan=-1).clip(-1e30, 1e30), labels.values[some], len(some) * 3 // 4
    forest = RandomForestRegressor(10, max_depth=14, random_state=0).fit(values[:half], goals[:half])
    is_read_off = goals[half:].var() > 0 and forest.score(values[half:], goals[half:]) > _GIVEN_AWAY_TOGETHER
    return columns[int(forest.feature_importances_.argmax())] if is_read_off else None


def is_code(column: Profile, outcomes: Outcomes) -> bool | None:
    """A quantity's neighbouring values foretell each other, and a code's do not. None if the outcomes cannot tell."""
    if column.numbers is None or not column.is_whole or len(column.words) < 4 or not outcomes.depend_on(column):
        return None
    places = np.unique(np.nan_to_num(column.numbers[outcomes.rows], nan=-np.inf), return_inverse=True)[1]
    sums, counts = (np.pad(np.bincount(places, own), 1) for own in (outcomes.values, None))
    neighbours = (sums[:-2] + sums[2:] + _PRIOR_ROWS * outcomes.values.mean()) / (
        counts[:-2] + counts[2:] + _PRIOR_ROWS
    )
    return bool(outcomes.gains(neighbours[places]).sum() <= 0)


def is_list(column: Profile, separator: str, outcomes: Outcomes) -> bool | None:
    """Whether the parts of the text foretell more than the whole does. None if neither is clearly better."""
    codes = column.codes[outcomes.rows]
    lists = as_lists(column.words.take(pa.array(codes, mask=codes < 0)), separator).values
    rows, parts = pc.list_parent_indices(lists).to_numpy(), lists.flatten().dictionary_encode().indices.to_numpy()
    if len(codes) < 2 or len(rows) < 1.2 * (codes >= 0).sum():
        return None
    mean, by_whole = outcomes.values.mean(), outcomes.gains(outcomes.by_group(codes))
    by_parts = outcomes.gains(
        mean + np.bincount(rows, outcomes.by_group(parts, outcomes.values[rows]) - mean, len(codes))
    )
    if _is_clear(by_parts) and _is_clear(by_parts - by_whole):
        return True
    return False if _is_clear(by_whole) and not _is_clear(by_parts) and _is_clear(by_whole - by_parts) else None


def shows_liking(column: Profile, user: Profile, item: Profile) -> bool:
    """A flag or a small scale on which items differ, and users too. People rate high, where they buy one or two."""
    numbers = column.known_numbers
    if column.numbers is None or len(numbers) < 0.9 * len(column.codes) or not 2 <= len(column.words) <= 21:
        return False
    is_scale = numbers.min() >= 0 and 3 <= numbers.max() <= 10 and numbers.mean() > (numbers.min() + numbers.max()) / 2
    rows = np.flatnonzero(np.isfinite(column.numbers))
    outcomes = Outcomes(rows, column.numbers[rows])
    return outcomes.depend_on(item) and (is_scale or (column.shape == "flag" and outcomes.depend_on(user)))


def _is_clear(gains: np.ndarray) -> bool:
    return bool(gains.mean() > _CLEAR * gains.std() / np.sqrt(len(gains)))
