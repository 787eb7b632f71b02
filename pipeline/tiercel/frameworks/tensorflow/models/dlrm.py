"""DLRM: dot products between all pairs of embeddings, and a network over them."""

import merlin.models.tf as mm
import tensorflow as tf
from merlin.schema import Schema

from tiercel.frameworks.tensorflow.layers.embeddings import LookUp
from tiercel.frameworks.tensorflow.layers.interaction import DenseInteraction
from tiercel.frameworks.tensorflow.layers.placement import on_gpu
from tiercel.frameworks.tensorflow.layers.ranker import Ranker
from tiercel.models.columns import Fields, numeric_columns
from tiercel.models.problems import RankingProblem
from tiercel.models.settings import RankingSettings


def build(schema: Schema, problem: RankingProblem) -> Ranker:
    """`model: dlrm`"""
    return Ranker(problem, DLRM(problem.features, problem.settings))


class DLRM(tf.keras.layers.Layer):
    """The deep part. Without numbers, the sum of the embeddings takes the bottom network's way round the products."""

    def __init__(self, features: Schema, settings: RankingSettings) -> None:
        super().__init__()
        has_numbers = len(numeric_columns(features)) > 0
        fields = len(Fields(features).names) + has_numbers
        self.bottom = mm.MLPBlock(settings.bottom) if has_numbers else None
        self.interaction = DenseInteraction(fields, settings.top[0]) if fields > 1 else None
        self.shortcut = tf.keras.layers.Dense(settings.top[0])
        self.top = mm.MLPBlock(settings.top[1:]) if settings.top[1:] else tf.identity

    def units(self, found: LookUp | None, values: tf.Tensor | None) -> tf.Tensor:
        """[rows, last width of `top`]"""
        bottom = None if self.bottom is None else self.bottom(values)
        stacked = found.fields(bottom) if found else None
        first = self.shortcut(tf.reduce_sum(stacked, 1) if bottom is None else bottom)
        if found and self.interaction is not None:
            first += self.interaction(stacked, on_gpu=on_gpu(found.slots))
        return self.top(tf.nn.relu(first))
