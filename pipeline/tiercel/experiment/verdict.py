"""Two arms' rates, compared. A user's lists are alike, so every interval counts users and not lists."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.stats

FEWEST_USERS = 30  # in each arm
_CHANCE, _POWER = 0.05, 0.8
_SPLIT_CHANCE = 0.001  # that a sound split is called unsound
_LEAST_LIFT = 0.05  # No traffic is asked for in order to show a smaller one.


@dataclass(frozen=True)
class Rate:
    """The share of an arm's lists that had some outcome, and its variance by the delta method."""

    value: float
    variance: float
    users: int

    @classmethod
    def of(cls, outcomes: np.ndarray, lists: np.ndarray) -> "Rate":
        """Both are [users]."""
        users, value = len(lists), float(outcomes.sum() / max(lists.sum(), 1))
        spread = float(((outcomes - value * lists) ** 2).sum() / max(lists.sum(), 1) ** 2)
        return cls(value, spread * users / max(users - 1, 1), users)

    def figures(self) -> dict[str, Any]:
        """With its 95% interval."""
        margin = _quantile(max(self.users - 1, 1)) * math.sqrt(self.variance)
        return {"rate": self.value, "interval": [max(self.value - margin, 0), min(self.value + margin, 1)]}


def compared(control: Rate, challenger: Rate) -> dict[str, Any]:
    """The challenger's lead, by Welch's test."""
    difference, variance = challenger.value - control.value, control.variance + challenger.variance
    shares = sum(own.variance**2 / max(own.users - 1, 1) for own in (control, challenger))
    margin = _quantile(variance**2 / shares if shares else 1) * math.sqrt(variance)
    is_clear = abs(difference) > margin and min(control.users, challenger.users) >= FEWEST_USERS
    verdict = "unclear" if not is_clear else "better" if difference > 0 else "worse"
    return {"difference": difference, "interval": [difference - margin, difference + margin], "verdict": verdict}


def users_needed(control: Rate, challenger: Rate) -> int | None:
    """How many more would most likely show a difference of the present size. None if nothing was chosen."""
    effect = max(abs(challenger.value - control.value), _LEAST_LIFT * control.value)
    if not effect or not (control.users and challenger.users):
        return None
    sureness = scipy.stats.norm.ppf(1 - _CHANCE / 2) + scipy.stats.norm.ppf(_POWER)
    times = max(
        sureness**2 * (control.variance + challenger.variance) / effect**2,
        FEWEST_USERS / min(control.users, challenger.users),
    )
    return max(math.ceil((times - 1) * (control.users + challenger.users)), 1)


def split_check(control_users: int, challenger_users: int, share: float) -> dict[str, Any]:
    """Whether the arms' sizes fit the share. If not, something loses one arm's users, and no verdict can be trusted."""
    users = control_users + challenger_users
    chance = float(scipy.stats.binomtest(challenger_users, users, share).pvalue)
    return {"share": share, "observed": challenger_users / users, "p_value": chance, "as_set": chance >= _SPLIT_CHANCE}


def _quantile(freedom: float) -> float:
    return float(scipy.stats.t.ppf(1 - _CHANCE / 2, freedom))
