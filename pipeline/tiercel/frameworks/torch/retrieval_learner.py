"""Any pair of towers with its loss: a softmax over the batch's items and a sample of the catalogue."""

from collections.abc import Callable

import numpy as np
import torch

from tiercel.frameworks.interface import NetworkName
from tiercel.frameworks.torch.layers.dense import unit_length
from tiercel.frameworks.torch.learner import Concat, Tensors, TorchLearner
from tiercel.frameworks.torch.losses import NO_CHOICE, label_losses, predictions, sampled_softmax_loss
from tiercel.frameworks.torch.randomness import RandomSource
from tiercel.models.problems import FILLER_LOG_Q, RetrievalProblem


class RetrievalLearner(TorchLearner):
    """The model has a `query_encoder` and a `candidate_encoder` and, if it is joint, a `label_head`."""

    problem: RetrievalProblem

    def __init__(self, problem: RetrievalProblem, device: torch.device, mixed_precision: bool = False) -> None:
        super().__init__(problem, device, mixed_precision)
        # One more item, after the last, fills places. It borrows the first one's features.
        self._filler = len(problem.log_q)
        self._catalogue = {n: torch.tensor(np.r_[v, v[:1]], device=device) for n, v in problem.catalogue.items()}
        self._log_q = torch.tensor(np.r_[problem.log_q, FILLER_LOG_Q], dtype=torch.float32, device=device)
        self._nums_by_code = torch.tensor(problem.nums_by_code, dtype=torch.int64, device=device)
        self._trained_items = torch.tensor(problem.trained_items, dtype=torch.int64, device=device)

    def loss(self, batch: Tensors, random: RandomSource, concat: Concat | None) -> torch.Tensor:
        problem, queries = self.problem, self._queries(batch, random)
        item_nums = self._nums_by_code.index_select(0, batch[problem.item_id])
        row_weights = batch[problem.weight] if problem.weight else None
        if not problem.liked:
            return self._retrieval_loss(queries, item_nums, row_weights, random, concat)
        liked = item_nums.masked_fill(batch[problem.liked] <= 0, self._filler)
        retrieval = self._retrieval_loss(queries, liked, row_weights, random, concat)
        outputs = self._by_label(self.model.label_head(queries, self._items(batch, random)))
        weights = problem.settings.loss_weights
        return weights["retrieval"] * retrieval + weights["label"] * sum(label_losses(problem.targets, outputs, batch))

    def _retrieval_loss(
        self,
        queries: torch.Tensor,
        item_nums: torch.Tensor,
        weights: torch.Tensor | None,
        random: RandomSource,
        concat: Concat | None,
    ) -> torch.Tensor:
        """Candidates are the global batch's items and a uniform sample. Workers swap only item numbers for that."""
        settings, known = self.problem.settings, self._trained_items
        sampled = known[random.integers(settings.negatives, len(known))]
        nums, place_of = self._distinct(torch.cat([concat(item_nums) if concat else item_nums, sampled]))
        features = {name: column.index_select(0, nums) for name, column in self._catalogue.items()}
        candidates = self._items(features, random.for_shared_rows())
        chosen = place_of(item_nums)
        if self.problem.liked:
            chosen = chosen.masked_fill(item_nums == self._filler, NO_CHOICE)
        losses = sampled_softmax_loss(queries, candidates, chosen, self._log_q[nums], settings.temperature)
        return (losses if weights is None else losses * weights).sum()

    def _distinct(self, nums: torch.Tensor) -> tuple[torch.Tensor, Callable[[torch.Tensor], torch.Tensor]]:
        """Each item once, in the order in which they first come, and a function that gives an item's place there.

        On a GPU fillers follow, since a count that varies could not be part of a graph.
        """
        positions = torch.arange(len(nums), device=nums.device)
        firsts = nums.new_empty(self._filler + 1).scatter_reduce_(0, nums, positions, "amin", include_self=False)
        is_first = (firsts[nums] == positions) & (nums != self._filler)
        places = is_first.cumsum(0)
        # Place 0 takes all that are not wanted, and is cut off.
        distinct = nums.new_full([len(nums) + 1], self._filler).scatter_(0, places * is_first, nums)[1:]
        if nums.is_cpu:
            distinct = distinct[: int(places[-1]) + 1]
        return distinct, lambda wanted: places[firsts[wanted]] - 1

    def _queries(self, features: Tensors, random: RandomSource | None = None) -> torch.Tensor:
        return unit_length(self._call(self.model.query_encoder, features, self.problem.user_features, random))

    def _items(self, features: Tensors, random: RandomSource | None = None) -> torch.Tensor:
        return unit_length(self._call(self.model.candidate_encoder, features, self.problem.item_features, random))

    def _network(self, network: NetworkName) -> Callable[[Tensors], Tensors]:
        def ranker(features: Tensors) -> Tensors:
            outputs = self.model.label_head(self._queries(features), self._items(features))
            return predictions(self.problem.targets, self._by_label(outputs))

        tower = self._queries if network == "query" else self._items
        return ranker if network == "ranker" else lambda features: {"vector": tower(features)}

    def _first_call(self, features: Tensors) -> None:
        self.problem.check_towers(self.model)
        self.problem.check_vectors(tuple(self._queries(features).shape), tuple(self._items(features).shape))
