"""What the built-in rankers share: embeddings, a wide part, a prior and the heads."""

from collections.abc import Mapping

import torch
from torch import nn

from tiercel.encoding.vocabulary import PADDING
from tiercel.frameworks.torch.layers.dense import Numbers, in_float32, joined
from tiercel.frameworks.torch.layers.embeddings import EmbeddingTable, FieldEmbeddings, LookUp
from tiercel.frameworks.torch.layers.heads import Heads
from tiercel.frameworks.torch.layers.wide import WidePart
from tiercel.frameworks.torch.randomness import RandomSource
from tiercel.models.columns import Fields
from tiercel.models.problems import RankingProblem


class Ranker(nn.Module):
    """Features to [rows, labels].

    `deep` maps a list of fields, [rows, some, dim] each, and numbers [rows, width] or None to [rows, `units`].
    """

    shares: torch.Tensor
    half_precisions: torch.Tensor

    def __init__(self, problem: RankingProblem, deep: nn.Module, units: int) -> None:
        super().__init__()
        fields, self._numbers, self._labels = Fields(problem.features), Numbers(problem.features), len(problem.targets)
        table = EmbeddingTable(problem.features, problem.first_table())
        self.embeddings = FieldEmbeddings(fields, table, problem.unknown_rates)
        self.wide = WidePart(fields, self._numbers.width, table.dim, self._labels)
        self.deep = deep
        self.heads = Heads(problem.targets, units)
        self._penalties: list[torch.Tensor] = []
        for name, values in zip(("shares", "half_precisions"), problem.prior() or (None, None), strict=True):
            self.register_buffer(name, None if values is None else torch.from_numpy(values), persistent=False)

    def forward(self, inputs: Mapping[str, torch.Tensor], random: RandomSource | None = None) -> torch.Tensor:
        values, linear, pooled = self._numbers(inputs), [], []
        if self.embeddings.fields.names:
            found = self.embeddings(inputs, random, self._labels)
            pooled = self.embeddings.pooled(found, found.vectors)
            with in_float32(found.ids):
                linear = self.embeddings.pooled(found, found.first_columns)
            if random is not None and self.shares is not None:
                self._penalties.append(self._penalty(found, inputs))
        return self.heads(self.wide(linear, pooled, values), self.deep(pooled, values))

    def prior_loss(self) -> list[torch.Tensor]:
        """The last training call's share of the embeddings' prior, already summed over its rows."""
        penalties, self._penalties = self._penalties, []
        return penalties

    def _penalty(self, found: LookUp, inputs: Mapping[str, torch.Tensor]) -> torch.Tensor:
        shares, scalars = self.shares[found.ids], len(self.embeddings.fields.scalars)
        if found.pooling:
            shares[:, scalars:] *= joined([inputs[name] for name in found.pooling]) != PADDING
        return (shares * ((found.vectors * found.vectors) @ self.half_precisions)).sum()
