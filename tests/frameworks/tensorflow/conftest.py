import pytest
import tensorflow as tf

from tiercel.frameworks.tensorflow.framework import TensorFlow
from tiercel.frameworks.tensorflow.randomness import RandomSource


@pytest.fixture
def random():
    return lambda count: RandomSource(0, tf.constant(0, tf.int64), 0, count)


@pytest.fixture
def learner_for(problem_for):
    return lambda *arguments, **keys: TensorFlow().learner(problem_for(*arguments, **keys))
