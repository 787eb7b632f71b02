"""Two towers over one embedding table and, for `joint`, a head that predicts labels from their vectors."""

from collections.abc import Mapping, Sequence

import torch
from merlin.schema import Schema
from torch import nn

from tiercel.frameworks.torch.layers.dense import Dense, Numbers, joined, network, normal
from tiercel.frameworks.torch.layers.embeddings import EmbeddingTable, FieldEmbeddings
from tiercel.frameworks.torch.layers.heads import Heads
from tiercel.frameworks.torch.randomness import RandomSource
from tiercel.models.columns import Fields
from tiercel.models.problems import RetrievalProblem
from tiercel.models.targets import Target


def build(schema: Schema, problem: RetrievalProblem) -> "TwoTower":
    """`model: two_tower` and `model: joint`"""
    return TwoTower(problem)


class TwoTower(nn.Module):
    """Holds the towers. The learner scales their vectors to length 1."""

    def __init__(self, problem: RetrievalProblem) -> None:
        super().__init__()
        table = EmbeddingTable(problem.features, problem.first_table())
        query = Tower(problem.user_features, table, problem.unknown_rates, problem.settings.dropout)
        self.candidate_encoder = Tower(problem.item_features, table, problem.unknown_rates)
        self.query_encoder = query  # In stored weights, the item tower comes first.
        self.label_head = LabelHead(table.dim, problem.targets) if problem.targets else None


class Tower(nn.Module):
    """Features to [rows, dim]: a learnt mix of their embeddings, plus a small network over their numbers.

    A sum keeps a history in the items' own space, where an item is near the items chosen with it from the first step.
    """

    def __init__(
        self, schema: Schema, table: EmbeddingTable, unknown_rates: Mapping[str, float], dropout: float = 0.0
    ) -> None:
        super().__init__()
        fields, self._numbers, self._dropout = Fields(schema, histories_add_up=True), Numbers(schema), dropout
        self.embeddings = FieldEmbeddings(fields, table, unknown_rates)
        self.mix = nn.Parameter(torch.tensor([1 / fields.names.count(name) for name in fields.names]))
        self.offset = nn.Parameter(torch.zeros(table.dim))
        if self._numbers.width:
            self.hidden = network(self._numbers.width, [2 * table.dim])
            self.projection = Dense(2 * table.dim, table.dim, normal(0.01))

    def forward(self, inputs: Mapping[str, torch.Tensor], random: RandomSource | None = None) -> torch.Tensor:
        found = self.embeddings(inputs, random)
        fields = joined(self.embeddings.pooled(found, found.vectors))
        vectors = self.offset + (fields * self.mix[:, None]).sum(1)
        if self._numbers.width:
            vectors = vectors + self.projection(self.hidden(self._numbers(inputs)))
        return vectors if random is None else random.dropout(vectors, self._dropout)


class LabelHead(nn.Module):
    """A user's and an item's unit vectors, [rows, dim] each, to [rows, labels]."""

    def __init__(self, dim: int, targets: Sequence[Target]) -> None:
        super().__init__()
        self._scale, self._labels = dim**0.5, len(targets)  # Scaled, a unit vector's entries have a deviation of 1.
        self.hidden = network(3 * dim, [dim])
        self.heads = Heads(targets, dim)

    def forward(self, queries: torch.Tensor, items: torch.Tensor) -> torch.Tensor:
        queries = queries * self._scale
        units = self.hidden(torch.cat([queries, items * self._scale, queries * items], 1))
        return self.heads(queries.new_zeros(queries.shape[0], self._labels), units)
