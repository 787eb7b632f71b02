"""DLRM: dot products between all pairs of embeddings, and a network over them."""

import torch
from merlin.schema import Schema
from torch import nn

from tiercel.frameworks.torch.layers.dense import Dense, Numbers, joined, network
from tiercel.frameworks.torch.layers.interaction import DenseInteraction
from tiercel.frameworks.torch.layers.ranker import Ranker
from tiercel.models.columns import Fields
from tiercel.models.problems import RankingProblem
from tiercel.models.settings import RankingSettings


def build(schema: Schema, problem: RankingProblem) -> Ranker:
    """`model: dlrm`"""
    return Ranker(problem, DLRM(problem.features, problem.settings), problem.settings.top[-1])


class DLRM(nn.Module):
    """The deep part. Without numbers, the sum of the embeddings takes the bottom network's way round the products."""

    def __init__(self, features: Schema, settings: RankingSettings) -> None:
        super().__init__()
        numbers = Numbers(features).width
        fields = len(Fields(features).names) + (numbers > 0)
        self.bottom = network(numbers, settings.bottom) if numbers else None
        self.interaction = DenseInteraction(fields, settings.top[0]) if fields > 1 else None
        self.shortcut = Dense(settings.embedding_dim, settings.top[0])
        self.top = network(settings.top[0], settings.top[1:])

    def forward(self, fields: list[torch.Tensor], values: torch.Tensor | None) -> torch.Tensor:
        bottom = None if self.bottom is None else self.bottom(values)
        first = self.shortcut(joined(fields).sum(1) if bottom is None else bottom)
        if self.interaction is not None:
            first = first + self.interaction(fields if bottom is None else [*fields, bottom[:, None]])
        return self.top(first.relu_())
