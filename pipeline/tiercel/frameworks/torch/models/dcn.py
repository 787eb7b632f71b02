"""Deep & Cross, version 2: cross layers over all features side by side, and a network over them."""

import torch
from merlin.schema import Schema
from torch import nn

from tiercel.frameworks.torch.layers.dense import Dense, Numbers, joined, network
from tiercel.frameworks.torch.layers.ranker import Ranker
from tiercel.models.columns import Fields
from tiercel.models.problems import RankingProblem
from tiercel.models.settings import RankingSettings


def build(schema: Schema, problem: RankingProblem) -> Ranker:
    """`model: dcn`"""
    return Ranker(problem, DeepAndCross(problem.features, problem.settings), problem.settings.deep[-1])


class DeepAndCross(nn.Module):
    """The deep part."""

    def __init__(self, features: Schema, settings: RankingSettings) -> None:
        super().__init__()
        width = len(Fields(features).names) * settings.embedding_dim + Numbers(features).width
        self.cross = nn.ModuleList(Dense(width, width, _small) for _ in range(settings.cross_layers))
        self.deep = network(width, settings.deep)

    def forward(self, fields: list[torch.Tensor], values: torch.Tensor | None) -> torch.Tensor:
        flat = [part.flatten(1) for part in fields if part.shape[1]]
        first = crossed = joined(flat if values is None else [*flat, values])
        for layer in self.cross:
            crossed = first * layer(crossed) + crossed
        return self.deep(crossed)


def _small(kernel: torch.Tensor) -> torch.Tensor:
    """As Merlin's `CrossBlock` starts."""
    return nn.init.trunc_normal_(kernel, std=0.05, a=-0.1, b=0.1)
