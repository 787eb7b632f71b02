"""Random numbers for one training step, equal to TensorFlow's stateless ones on a CPU and on a GPU alike."""

from collections.abc import Callable, Iterator
from itertools import count

import numpy as np
import torch

from tiercel.models.dropout import DRAWS_PER_STEP, in_256ths, kept_share

# From a draw's seed, the number of the first 32-bit word that is wanted and how many, to those words as int32.
Words = Callable[[int, int, int], torch.Tensor]

# Philox 4x32-10 (Salmon and others, 2011), and the key with which TensorFlow scrambles a seed.
_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85
_SCRAMBLING_KEY = 0x3EC8F720, 0x02461E29
_LOW = 0xFFFFFFFF


class RandomSource:
    """Draws from the seed and the step alone, so that a resumed run repeats them.

    Draws for rows are numbered over the global batch, so that a row gets the same on one worker as on many.
    """

    def __init__(self, seed: int, words: Words, first_row: int = 0, draws: Iterator[int] | None = None) -> None:
        self._seed, self._words, self._first_row, self._draws = seed, words, first_row, draws or count(1)

    def for_shared_rows(self) -> "RandomSource":
        """For rows that every worker holds in full."""
        return RandomSource(self._seed, self._words, 0, self._draws)

    def for_entries(self, per_row: int) -> "RandomSource":
        """For the entries of this worker's rows, laid end to end."""
        return RandomSource(self._seed, self._words, self._first_row * per_row, self._draws)

    def integers(self, count: int, below: int) -> torch.Tensor:
        """[count], the same on every worker."""
        return (self._words(self._next_seed(), 0, count).long() & _LOW) % below

    def chance(self, like: torch.Tensor, in_256: int | torch.Tensor) -> torch.Tensor:
        """True with a chance of `in_256` / 256, in the shape of `like`, which is [rows, columns]."""
        rows, columns = like.shape
        per_row = -(-columns // 4)
        words = self._words(self._next_seed(), self._first_row * per_row, rows * per_row)
        return words.view(torch.uint8).view(rows, 4 * per_row)[:, :columns] < in_256

    def dropout(self, values: torch.Tensor, rate: float) -> torch.Tensor:
        """`values` [rows, columns] with a share `rate` zeroed, and the rest scaled to keep the mean."""
        return values.masked_fill(self.chance(values, int(in_256ths(rate))), 0) / kept_share(rate) if rate else values

    def _next_seed(self) -> int:
        return self._seed * DRAWS_PER_STEP + next(self._draws)


def host_words(step: int, device: torch.device | str = "cpu") -> Words:
    """The words of a step, worked out in NumPy."""

    def words(seed: int, first: int, count: int) -> torch.Tensor:
        mixed = _philox(np.array([[seed & _LOW], [seed >> 32], [step & _LOW], [step >> 32]]), _SCRAMBLING_KEY)[:, 0]
        blocks = np.arange(first // 4, -(-(first + count) // 4), dtype=np.uint64)
        counters = np.stack([blocks, 0 * blocks, 0 * blocks + mixed[2], 0 * blocks + mixed[3]])
        drawn = _philox(counters, (int(mixed[0]), int(mixed[1]))).T.ravel()[first % 4 :][:count]
        return torch.from_numpy(drawn.astype(np.uint32).view(np.int32)).to(device)

    return words


def _philox(counters: np.ndarray, key: tuple[int, int]) -> np.ndarray:
    """[4, n] 32-bit counters to [4, n] random words."""
    a, b, c, d = counters.astype(np.uint64)
    low, shift = np.uint64(_LOW), np.uint64(32)
    for turn in range(10):
        keys = [np.uint64((start + turn * step) & _LOW) for start, step in zip(key, _KEY_STEPS, strict=True)]
        left, right = a * np.uint64(_MULTIPLIERS[0]), c * np.uint64(_MULTIPLIERS[1])
        a, b, c, d = (right >> shift) ^ b ^ keys[0], right & low, (left >> shift) ^ d ^ keys[1], left & low
    return np.stack([a, b, c, d])
