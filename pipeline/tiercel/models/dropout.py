"""How both frameworks number their random draws and round a dropout rate, so that they draw the same."""

import numpy as np

# A draw's Philox seed is the pair (job's seed * DRAWS_PER_STEP + draw, epoch * STEPS_PER_EPOCH_AT_MOST + step).
DRAWS_PER_STEP = 1 << 16
STEPS_PER_EPOCH_AT_MOST = 1 << 32


def in_256ths(rate: float | np.ndarray) -> np.ndarray:
    """The value that a random byte is below with about this probability."""
    return np.minimum(np.round(np.multiply(rate, 256)), 255).astype(np.uint8)


def kept_share(rate: float) -> float:
    """The share that dropout at this rate keeps, after rounding."""
    return 1 - float(in_256ths(rate)) / 256
