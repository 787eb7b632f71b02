"""The sequence encoder with its loss: at every position, a softmax over a later item and a sample of the catalogue."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from tiercel.frameworks.interface import NetworkName
from tiercel.frameworks.torch.export import export_function, export_model
from tiercel.frameworks.torch.layers.dense import in_float32
from tiercel.frameworks.torch.layers.transformer import visible
from tiercel.frameworks.torch.learner import Concat, Tensors, TorchLearner
from tiercel.frameworks.torch.losses import next_item_loss
from tiercel.frameworks.torch.randomness import RandomSource
from tiercel.loader.arrays import Batch
from tiercel.models.sequence import TARGET_DRAWS, TICKETS, SequenceProblem
from tiercel.models.sequence_rows import EVENTS, FIRST_TARGET, ITEMS, SEGMENTS, TARGET_COUNT


class SequenceLearner(TorchLearner):
    """Its networks are `item` and `sequence`."""

    problem: SequenceProblem

    def __init__(self, problem: SequenceProblem, device: torch.device, mixed_precision: bool = False) -> None:
        super().__init__(problem, device, mixed_precision)
        self._catalogue = {name: torch.tensor(values, device=device) for name, values in problem.catalogue.items()}
        self._target_items = torch.tensor(problem.target_items, dtype=torch.int64, device=device)
        self._target_weights = torch.tensor(problem.target_weights, device=device)
        self._marks = torch.tensor(problem.marks, device=device)
        self._ticket_ends = torch.tensor(problem.ticket_ends, device=device)
        self._log_q = torch.tensor(problem.log_q, device=device)

    def loss(self, batch: Tensors, random: RandomSource, concat: Concat | None) -> torch.Tensor:
        problem, length = self.problem, self.problem.settings.length
        items, counts, sees = batch[ITEMS].long(), batch[TARGET_COUNT], visible(batch[SEGMENTS])
        drawn = batch[FIRST_TARGET] + random.integers(length, TARGET_DRAWS) % counts.clamp(min=1)
        targets, weights = self._target_items[drawn], self._target_weights[drawn] * (counts > 0)
        tickets = random.integers(1, TICKETS) + TICKETS * torch.arange(problem.negatives, device=items.device)
        negatives = torch.searchsorted(self._ticket_ends, tickets, right=True)

        both = self._vectors(torch.cat([items, targets], 1).flatten(), random.for_entries(2 * length))
        inputs, wanted = both.unflatten(0, (-1, 2, length)).unbind(1)
        others = self._vectors(negatives, random.for_shared_rows())
        queries = self.model.transformer(inputs, self._marks[batch[EVENTS].long()], sees, random)

        # A position's own target is no negative, and nor is an item that its list would leave out as seen.
        places, is_sampled = _places_among(negatives, targets[:, :, None])
        if not problem.include_seen:
            seen_places, seen_is_sampled = _places_among(negatives, items[:, None, :])
            places = torch.cat([places, seen_places.expand(-1, length, -1)], 2)
            is_sampled = torch.cat([is_sampled, seen_is_sampled & sees], 2)
        with in_float32(queries):
            blocked = places.flatten(0, 1), is_sampled.flatten(0, 1)
            losses = next_item_loss(
                queries.flatten(0, 1), wanted.flatten(0, 1), others, self._log_q[negatives], *blocked
            )
        return (losses * weights.flatten()).sum() * problem.loss_scale

    def run(self, network: NetworkName, features: Batch) -> Batch:
        self._set_training(False)
        with torch.no_grad():
            outputs = self._network(network)({n: torch.tensor(v, device=self.device) for n, v in features.items()})
        return {name: values.cpu().numpy() for name, values in outputs.items()}

    def export(self, network: NetworkName, folder: Path) -> None:
        problem, function, own_codes = self.problem, self._network(network), torch.from_numpy(self.problem.own_codes)

        def from_source_codes(features: Tensors) -> Tensors:
            codes = features[problem.item_id].long().clamp(max=len(own_codes) - 1)
            return function({**features, problem.item_id: own_codes[codes]})

        self._set_training(False)
        try:
            model = self.model.cpu()
            if network == "item":
                export_model(folder, model.items, from_source_codes, problem.source_features, ["vector"], self.name)
            else:
                export_function(folder, model.transformer, function, self._sample, ["vector"], self.name, free_axes=2)
        finally:
            self.model.to(self.device)

    def _sample(self, rows: int) -> Batch:
        """Input for `sequence`, whose length changes with the number of rows."""
        rng, length = np.random.default_rng(rows), rows // 2 + 2
        items = rng.standard_normal((rows, length, self.problem.settings.embedding_dim), np.float32)
        marks = rng.standard_normal((rows, length, self.problem.marks.shape[1]), np.float32)
        present = (np.arange(length) >= rng.integers(0, length, (rows, 1))).astype(np.int32)
        return {"items": items, "marks": marks, "present": present}

    def _vectors(self, item_nums: torch.Tensor, random: RandomSource) -> torch.Tensor:
        features = {name: column.index_select(0, item_nums) for name, column in self._catalogue.items()}
        return self.model.items(features, random).float()

    def _network(self, network: NetworkName) -> Callable[[Tensors], Tensors]:
        if network == "item":
            return lambda features: {"vector": self.model.items(features)}
        transformer = self.model.transformer
        return lambda own: {"vector": transformer(own["items"], own["marks"], visible(own["present"]))[:, -1]}

    def _first_call(self, features: Tensors) -> None:
        """The model makes all its weights when it is built."""


def _places_among(negatives: torch.Tensor, item_nums: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Each item's place among the sorted `negatives`, and whether it is there."""
    places = torch.searchsorted(negatives, item_nums.contiguous()).clamp(max=len(negatives) - 1)
    return places, negatives[places] == item_nums
