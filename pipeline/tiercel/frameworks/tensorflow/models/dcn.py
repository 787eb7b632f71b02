"""Deep & Cross, version 2: cross layers over all features side by side, and a network over them."""

import merlin.models.tf as mm
import tensorflow as tf
from merlin.schema import Schema

from tiercel.frameworks.tensorflow.layers.embeddings import LookUp
from tiercel.frameworks.tensorflow.layers.ranker import Ranker
from tiercel.models.columns import Fields
from tiercel.models.problems import RankingProblem
from tiercel.models.settings import RankingSettings


def build(schema: Schema, problem: RankingProblem) -> Ranker:
    """`model: dcn`"""
    return Ranker(problem, DeepAndCross(problem.features, problem.settings))


class DeepAndCross(tf.keras.layers.Layer):
    """The deep part."""

    def __init__(self, features: Schema, settings: RankingSettings) -> None:
        super().__init__()
        self._embedded_width = len(Fields(features).names) * settings.embedding_dim
        self.cross = mm.CrossBlock(settings.cross_layers)
        self.deep = mm.MLPBlock(settings.deep)

    def units(self, found: LookUp | None, values: tf.Tensor | None) -> tf.Tensor:
        """[rows, last width of `deep`]"""
        flat = [tf.reshape(found.fields(), [-1, self._embedded_width])] if found else []
        return self.deep(self.cross(tf.concat(flat if values is None else [*flat, values], 1)))
