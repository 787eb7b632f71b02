"""Merlin's stock `DLRMModel`."""

import merlin.models.tf as mm
import tensorflow as tf
from merlin.schema import Schema, Tags

from tiercel.errors import InputError
from tiercel.frameworks.tensorflow.layers.stock import StockAdapter, stock_names, stock_schema
from tiercel.models.columns import numeric_columns
from tiercel.models.settings import RankingSettings


def build(schema: Schema, settings: RankingSettings) -> StockAdapter:
    """`model: merlin_dlrm`"""
    features = schema.excluding_by_tag(Tags.TARGET)
    categorical, has_numbers = features.select_by_tag(Tags.CATEGORICAL), len(numeric_columns(features)) > 0
    if not len(categorical) or len(categorical) + has_numbers < 2:  # Stock aborts the process.
        raise InputError("merlin_dlrm needs a categorical feature and one more. Add some, or use `model: dlrm`.")
    labels = stock_names(schema.select_by_tag(Tags.TARGET).column_names)
    outputs = {name: mm.RegressionOutput(name=name, to_call=tf.keras.layers.Dense(1)) for name in labels.values()}
    model = mm.DLRMModel(
        stock_schema(features),
        embedding_dim=settings.embedding_dim,
        bottom_block=mm.MLPBlock(settings.bottom) if has_numbers else None,
        top_block=mm.MLPBlock(settings.top),
        prediction_tasks=mm.ParallelBlock(outputs),  # Linear outputs: the learner applies the sigmoid and the loss.
    )
    return StockAdapter(model, features, labels)
