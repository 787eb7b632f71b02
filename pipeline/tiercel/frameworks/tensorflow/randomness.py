"""Random numbers for one training step."""

from itertools import count
from typing import Any

import numpy as np
import tensorflow as tf

from tiercel.frameworks.interface import Position
from tiercel.models.dropout import DRAWS_PER_STEP, STEPS_PER_EPOCH_AT_MOST, in_256ths, kept_share


class RandomSource:
    """Draws from the seed and the step alone, so that a resumed run repeats them.

    Draws for rows are made for the whole global batch, so that a row gets the same on one worker as on many.
    """

    def __init__(self, seed: int, step: Any, first_row: Any, rows: Any, draws: Any = None) -> None:
        self._seed, self._step, self._first_row, self._rows = seed, step, first_row, rows
        self._draws = draws or count(1)

    @classmethod
    def at(cls, seed: int, position: Position) -> "RandomSource":
        """`position` holds int64 tensors."""
        step = position.epoch * STEPS_PER_EPOCH_AT_MOST + position.step
        return cls(seed, step, tf.cast(position.first_row, tf.int32), tf.cast(position.rows, tf.int32))

    def for_shared_rows(self, rows: tf.Tensor) -> "RandomSource":
        """For rows that every worker holds in full."""
        return RandomSource(self._seed, self._step, 0, rows, self._draws)

    def for_entries(self, per_row: int) -> "RandomSource":
        """For the entries of this worker's rows, laid end to end."""
        return RandomSource(self._seed, self._step, self._first_row * per_row, self._rows * per_row, self._draws)

    def integers(self, count: int, below: int) -> tf.Tensor:
        """[count], the same on every worker."""
        return tf.random.stateless_uniform([count], self._next_seed(), 0, below, tf.int32)

    def chance(self, like: tf.Tensor, rate: float | np.ndarray) -> tf.Tensor:
        """True with probability `rate`, to the nearest 256th, in the shape of `like`, which is [rows, columns]."""
        columns = like.shape[1]
        words = -(-columns // 4)  # A byte for each draw takes a quarter of the time that a float does.
        bits = tf.random.stateless_uniform([self._rows, words], self._next_seed(), None, None, tf.uint32)
        mine = bits[self._first_row : self._first_row + tf.shape(like)[0]]
        draws = tf.reshape(tf.bitcast(mine, tf.uint8), [tf.shape(like)[0], 4 * words])[:, :columns]
        return draws < in_256ths(rate)

    def dropout(self, values: tf.Tensor, rate: float) -> tf.Tensor:
        """`values` [rows, columns] with a share `rate` zeroed, and the rest scaled to keep the mean."""
        return values * (tf.cast(~self.chance(values, rate), tf.float32) / kept_share(rate)) if rate else values

    def seed_layers(self, model: tf.Module) -> None:
        """Set the state of Keras's own random layers, such as `Dropout`, from this step."""
        for layer in model.submodules:
            if generator := getattr(getattr(layer, "_random_generator", None), "_generator", None):
                key, step = tf.unstack(self._next_seed())
                generator.state.assign([tf.cast(self._first_row, tf.int64) * STEPS_PER_EPOCH_AT_MOST, step, key])

    def _next_seed(self) -> tf.Tensor:
        with tf.device("/CPU:0"):
            return tf.stack([tf.constant(self._seed * DRAWS_PER_STEP + next(self._draws), tf.int64), self._step])
