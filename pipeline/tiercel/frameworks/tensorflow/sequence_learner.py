"""The sequence encoder with its loss: at every position, a softmax over a later item and a sample of the catalogue."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import tensorflow as tf

from tiercel.frameworks.interface import NetworkName
from tiercel.frameworks.tensorflow.export import export_model
from tiercel.frameworks.tensorflow.layers.transformer import visible
from tiercel.frameworks.tensorflow.learner import Concat, KerasLearner, Tensors, signature
from tiercel.frameworks.tensorflow.losses import next_item_loss
from tiercel.frameworks.tensorflow.randomness import RandomSource
from tiercel.models.sequence import TARGET_DRAWS, TICKETS, SequenceProblem
from tiercel.models.sequence_rows import EVENTS, FIRST_TARGET, ITEMS, SEGMENTS, TARGET_COUNT


class SequenceLearner(KerasLearner):
    """Its networks are `item` and `sequence`."""

    problem: SequenceProblem

    def __init__(self, problem: SequenceProblem, code_type: tf.DType) -> None:
        super().__init__(problem, code_type)
        self._catalogue = {name: self._kept(values) for name, values in problem.catalogue.items()}
        self._target_items, self._log_q = self._kept(problem.target_items), self._kept(problem.log_q)
        self._marks, self._target_weights = self._kept(problem.marks), self._kept(problem.target_weights)
        self._ticket_ends = tf.Variable(problem.ticket_ends, trainable=False)

    def loss(self, batch: Tensors, random: RandomSource, concat: Concat | None) -> tf.Tensor:
        problem, length, dim = self.problem, self.problem.settings.length, self.problem.settings.embedding_dim
        items, counts, sees = batch[ITEMS], batch[TARGET_COUNT], visible(batch[SEGMENTS])
        draws = tf.cast(random.integers(length, TARGET_DRAWS), self.code_type)
        drawn = batch[FIRST_TARGET] + draws % tf.maximum(counts, 1)
        targets = tf.gather(self._target_items, drawn)
        weights = tf.gather(self._target_weights, drawn) * tf.cast(counts > 0, tf.float32)
        tickets = tf.cast(random.integers(1, TICKETS), tf.int64) + TICKETS * np.arange(problem.negatives)
        negatives = tf.searchsorted(self._ticket_ends, tickets, "right", self.code_type)

        both = self._vectors(tf.reshape(tf.concat([items, targets], 1), [-1]), random.for_entries(2 * length))
        inputs, wanted = tf.unstack(tf.reshape(both, [-1, 2, length, dim]), axis=1)
        others = self._vectors(negatives, random.for_shared_rows(problem.negatives))
        queries = self.model.transformer(inputs, tf.gather(self._marks, batch[EVENTS]), sees, random)

        # A position's own target is no negative, and nor is an item that its list would leave out as seen.
        places, is_sampled = _places_among(negatives, targets)
        at = tf.where(is_sampled)
        blocked = [(at, tf.gather_nd(places, at))]
        if not problem.include_seen:
            places, is_sampled = _places_among(negatives, items)
            at = tf.where(is_sampled[:, None, :] & sees)
            blocked.append((at, tf.gather_nd(places, at[:, ::2])))
        pairs = tf.concat([tf.stack([at[:, 0] * length + at[:, 1], place], 1) for at, place in blocked], 0)
        queries, wanted = tf.reshape(queries, [-1, dim]), tf.reshape(wanted, [-1, dim])
        losses = next_item_loss(queries, wanted, others, tf.gather(self._log_q, negatives), pairs)
        return tf.reduce_sum(losses * tf.reshape(weights, [-1])) * problem.loss_scale

    def export(self, network: NetworkName, folder: Path) -> None:
        problem, function = self.problem, self._network(network)

        def from_source_codes(features: Tensors) -> Tensors:
            codes = tf.minimum(features[problem.item_id], len(problem.own_codes) - 1)
            return function({**features, problem.item_id: tf.gather(problem.own_codes, codes)})

        if network == "item":
            inputs = signature(problem.source_features)
            export_model(folder, from_source_codes, inputs, ["vector"], self.model.items.variables)
        else:
            export_model(folder, function, self._signature(network), ["vector"], self.model.transformer.variables)

    def _signature(self, network: NetworkName) -> dict[str, tf.TensorSpec]:
        if network == "item":
            return super()._signature(network)
        items = tf.TensorSpec([None, None, self.problem.settings.embedding_dim])
        marks = tf.TensorSpec([None, None, self.problem.marks.shape[1]])
        return {"items": items, "marks": marks, "present": tf.TensorSpec([None, None], tf.int32)}

    def _vectors(self, item_nums: tf.Tensor, random: RandomSource) -> tf.Tensor:
        features = {name: tf.gather(column, item_nums) for name, column in self._catalogue.items()}
        return self._call(self.model.items, features, self.problem.features, random)

    def _network(self, network: NetworkName) -> Callable[[Tensors], Tensors]:
        if network == "item":
            return lambda features: {"vector": self._call(self.model.items, features, self.problem.features)}
        transformer = self.model.transformer
        return lambda own: {"vector": transformer(own["items"], own["marks"], visible(own["present"]))[:, -1]}

    def _first_call(self, features: Tensors) -> None:
        self._network("item")(features)


def _places_among(negatives: tf.Tensor, item_nums: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Each item's place among the sorted `negatives`, and whether it is there."""
    places = tf.searchsorted(negatives, tf.reshape(item_nums, [-1]), out_type=tf.int64)
    places = tf.reshape(tf.minimum(places, negatives.shape[0] - 1), tf.shape(item_nums))
    return places, tf.equal(tf.gather(negatives, places), item_nums)
