import numpy as np
import pytest
import tensorflow as tf
from merlin.schema import ColumnSchema, Schema, Tags

from tiercel.frameworks.tensorflow.randomness import Noise


def coded(name, size, *tags, length=None, vocabulary=None):
    domain = {"domain": {"min": 0, "max": size - 1, "name": vocabulary or name}}
    return ColumnSchema(name, [Tags.CATEGORICAL, *tags], domain, np.int32, dims=(None, length) if length else None)


@pytest.fixture(scope="session")
def schema():
    return Schema(
        [
            coded("user", 23, Tags.USER, Tags.USER_ID),
            coded("history", 33, Tags.USER, Tags.SEQUENCE, length=4, vocabulary="item"),
            coded("item", 33, Tags.ITEM, Tags.ITEM_ID),
            coded("genres", 8, Tags.ITEM, length=4),
            coded("device", 6, Tags.CONTEXT),
            ColumnSchema("price", [Tags.CONTINUOUS, Tags.ITEM], dtype=np.float32),
            ColumnSchema("liked", [Tags.TARGET, Tags.BINARY_CLASSIFICATION], dtype=np.float32),
        ]
    )


@pytest.fixture(scope="session")
def rows(schema):
    """Draws a batch for the schema, with lists of every length from empty to full."""

    def draw(count, seed=0):
        rng, batch = np.random.default_rng(seed), {}
        for column in schema.select_by_tag(Tags.CATEGORICAL):
            codes = rng.integers(3, column.int_domain.max + 1, (count, 4), np.int32)
            batch[column.name] = (
                codes * (np.arange(4) < np.arange(count)[:, None] % 5) if column.is_list else codes[:, 0]
            )
        return batch | {"price": rng.normal(size=count).astype("f"), "liked": rng.integers(0, 2, count).astype("f")}

    return draw


@pytest.fixture
def noise():
    return lambda count: Noise(0, tf.constant(0, tf.int64), tf.constant(0), tf.constant(count))
