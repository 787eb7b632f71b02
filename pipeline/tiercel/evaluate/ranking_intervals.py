"""Intervals that count users and not rows, since one user's rows are alike."""

import numpy as np
from scipy.special import stdtrit


def margin_of(influences: np.ndarray, sizes: np.ndarray) -> float:
    """Half the width of a figure's 95% interval, by the jackknife over clusters. It is infinite for a single one.

    Both are [clusters]: how much a cluster's rows add to the figure beyond as many average rows, and their number.
    """
    influences, shares = influences[sizes > 0], sizes[sizes > 0] / sizes.sum()
    if len(shares) < 2:
        return np.inf
    variance = np.square(influences / (1 - shares)).sum() * (len(shares) - 1) / len(shares)
    # A few large clusters among many small ones are worth only a few.
    freedom = max(1 / np.square(shares).sum() - 1, 1)
    return float(stdtrit(freedom, 0.975) * np.sqrt(variance))


def verdict_of(lead: float, margin: float) -> str:
    """`better` or `worse` only if the lead's interval leaves out 0, and else `unclear`."""
    return "unclear" if abs(lead) <= margin else "better" if lead > 0 else "worse"
