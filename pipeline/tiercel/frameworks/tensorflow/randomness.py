"""Random numbers for one training step."""

import numpy as np
import tensorflow as tf

_DRAWS_PER_STEP = 1 << 16


class Noise:
    """Drawn from the seed and the step alone, so that a resumed run repeats them.

    Noise for rows is drawn for the whole global batch, so that a row gets the same on one worker as on many.
    """

    def __init__(self, seed: int, step: tf.Tensor, first_row: tf.Tensor, global_rows: tf.Tensor) -> None:
        self._seed, self._step, self._first_row, self._global_rows = seed, step, first_row, global_rows
        self._draws = [0]

    def for_shared_rows(self, rows: tf.Tensor) -> "Noise":
        """Noise for rows that every worker holds in full."""
        noise = Noise(self._seed, self._step, tf.constant(0), rows)
        noise._draws = self._draws
        return noise

    def integers(self, count: int, below: int) -> tf.Tensor:
        return tf.random.stateless_uniform([count], self._next_seed(), 0, below, tf.int32)

    def chance(self, like: tf.Tensor, rate: float | np.ndarray) -> tf.Tensor:
        """True with probability `rate`, to the nearest 256th, in the shape of `like`, which is [rows, columns]."""
        columns = like.shape[1]
        words = -(-columns // 4)  # A byte for each draw takes a quarter of the time that a float does.
        bits = tf.random.stateless_uniform([self._global_rows, words], self._next_seed(), None, None, tf.uint32)
        mine = bits[self._first_row : self._first_row + tf.shape(like)[0]]
        draws = tf.reshape(tf.bitcast(mine, tf.uint8), [tf.shape(like)[0], 4 * words])[:, :columns]
        return draws < _in_256ths(rate)

    def dropout(self, values: tf.Tensor, rate: float) -> tf.Tensor:
        kept = 1 - float(_in_256ths(rate)) / 256
        return values * (tf.cast(~self.chance(values, rate), tf.float32) / kept) if rate else values

    def _next_seed(self) -> tf.Tensor:
        self._draws[0] += 1
        return tf.stack([tf.constant(self._seed * _DRAWS_PER_STEP + self._draws[0], tf.int64), self._step])


def _in_256ths(rate: float | np.ndarray) -> np.ndarray:
    return np.minimum(np.round(np.multiply(rate, 256)), 255).astype(np.uint8)
