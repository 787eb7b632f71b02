"""Any pair of towers with its loss: a softmax over the batch's items and a sample of the catalogue."""

from collections.abc import Callable

import tensorflow as tf

from tiercel.frameworks.interface import NetworkName
from tiercel.frameworks.tensorflow.layers.sums import added
from tiercel.frameworks.tensorflow.learner import Concat, KerasLearner, Tensors
from tiercel.frameworks.tensorflow.losses import label_loss, predictions, sampled_softmax_loss
from tiercel.frameworks.tensorflow.randomness import RandomSource
from tiercel.models.problems import FILLER_LOG_Q, RetrievalProblem

CANDIDATE_MULTIPLE = 32


class RetrievalLearner(KerasLearner):
    """The model has a `query_encoder` and a `candidate_encoder` and, if it is joint, a `label_head`."""

    problem: RetrievalProblem

    def __init__(self, problem: RetrievalProblem, code_type: tf.DType) -> None:
        super().__init__(problem, code_type)
        self._catalogue = {name: self._kept(values) for name, values in problem.catalogue.items()}
        self._nums_by_code, self._trained_items = self._kept(problem.nums_by_code), self._kept(problem.trained_items)
        self._log_q = self._kept(problem.log_q)

    def loss(self, batch: Tensors, random: RandomSource, concat: Concat | None) -> tf.Tensor:
        problem, queries = self.problem, self._queries(batch, random)
        item_nums = tf.gather(self._nums_by_code, batch[problem.item_id])
        row_weights = batch[problem.weight] if problem.weight else None
        if not problem.liked:
            retrieval = self._retrieval_loss(queries, item_nums, row_weights, random, concat)
            return added([retrieval, *self._penalties(item_nums)])
        liked = tf.where(batch[problem.liked] > 0)[:, 0]
        row_weights = None if row_weights is None else tf.gather(row_weights, liked)
        liked_queries, liked_nums = tf.gather(queries, liked), tf.gather(item_nums, liked)
        retrieval = self._retrieval_loss(liked_queries, liked_nums, row_weights, random, concat)
        outputs = self._by_label(self.model.label_head([queries, self._items(batch, random)]))
        weights = problem.settings.loss_weights
        return weights["retrieval"] * retrieval + weights["label"] * label_loss(problem.targets, outputs, batch)

    def _retrieval_loss(
        self,
        queries: tf.Tensor,
        item_nums: tf.Tensor,
        weights: tf.Tensor | None,
        random: RandomSource,
        concat: Concat | None,
    ) -> tf.Tensor:
        """Candidates are the global batch's items and a uniform sample. Workers swap only item numbers for that."""
        settings, known = self.problem.settings, self._trained_items
        sampled = tf.gather(known, random.integers(settings.negatives, known.shape[0]))
        everyones = concat(item_nums, "item_nums") if concat else item_nums
        nums, places = tf.unique(tf.concat([everyones, sampled, item_nums], 0), self.code_type)
        chosen = places[tf.size(everyones) + tf.size(sampled) :]
        # Fillers that no row can choose round the count up, since the CPU's kernels are compiled for each shape.
        fillers = [CANDIDATE_MULTIPLE - tf.size(nums) % CANDIDATE_MULTIPLE]
        log_q = tf.concat([tf.gather(self._log_q, nums), tf.fill(fillers, FILLER_LOG_Q)], 0)
        nums = tf.concat([nums, tf.zeros(fillers, nums.dtype)], 0)
        features = {name: tf.gather(column, nums) for name, column in self._catalogue.items()}
        candidates = self._items(features, random.for_shared_rows(tf.size(nums)))
        losses = sampled_softmax_loss(queries, candidates, chosen, log_q, settings.temperature)
        return tf.reduce_sum(losses if weights is None else losses * weights)

    def _queries(self, features: Tensors, random: RandomSource | None = None) -> tf.Tensor:
        vectors = self._call(self.model.query_encoder, features, self.problem.user_features, random)
        return tf.math.l2_normalize(vectors, -1)

    def _items(self, features: Tensors, random: RandomSource | None = None) -> tf.Tensor:
        vectors = self._call(self.model.candidate_encoder, features, self.problem.item_features, random)
        return tf.math.l2_normalize(vectors, -1)

    def _network(self, network: NetworkName) -> Callable[[Tensors], Tensors]:
        def ranker(features: Tensors) -> Tensors:
            outputs = self.model.label_head([self._queries(features), self._items(features)])
            return predictions(self.problem.targets, self._by_label(outputs))

        tower = self._queries if network == "query" else self._items
        return ranker if network == "ranker" else lambda features: {"vector": tower(features)}

    def _first_call(self, features: Tensors) -> None:
        self.problem.check_towers(self.model)
        queries, items = self._queries(features), self._items(features)
        self.problem.check_vectors(tuple(queries.shape), tuple(items.shape))
        if self.problem.targets:
            self.model.label_head([queries, items])
