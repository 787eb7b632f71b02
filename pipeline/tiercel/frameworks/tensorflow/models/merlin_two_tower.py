"""Merlin's stock `TwoTowerModelV2`, with its stock input blocks and a network in each tower."""

import merlin.models.tf as mm
import tensorflow as tf
from merlin.schema import Schema, Tags

from tiercel.frameworks.tensorflow.layers.stock import StockAdapter, stock_schema
from tiercel.models.settings import RetrievalSettings


def build(schema: Schema, settings: RetrievalSettings) -> "StockTwoTower":
    """`model: merlin_two_tower`"""
    return StockTwoTower(schema, settings.embedding_dim)


class StockTwoTower(tf.keras.layers.Layer):
    """Offers the stock model's encoders to the learner."""

    def __init__(self, schema: Schema, dim: int) -> None:
        super().__init__()
        users, items = schema.select_by_tag(Tags.USER), schema.select_by_tag(Tags.ITEM)
        model = mm.TwoTowerModelV2(_tower(stock_schema(users), dim), _tower(stock_schema(items), dim))
        self.query_encoder = StockAdapter(model.query_encoder, users)
        self.candidate_encoder = StockAdapter(model.candidate_encoder, items)


def _tower(schema: Schema, dim: int) -> mm.Encoder:
    embeddings = mm.Embeddings(schema.select_by_tag(Tags.CATEGORICAL), dim=dim, sequence_combiner="mean")
    inputs = mm.InputBlockV2(schema, categorical=embeddings)
    return mm.Encoder(inputs, mm.MLPBlock([2 * dim, dim], no_activation_last_layer=True))
