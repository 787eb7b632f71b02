"""Causal self-attention over rows that may each hold several users."""

import numpy as np
import torch
from torch import nn

from tiercel.frameworks.torch.randomness import RandomSource
from tiercel.models.sequence import BLOCKED, NORM_EPSILON, SequenceProblem


def visible(segments: torch.Tensor) -> torch.Tensor:
    """[rows, length, length]: whether a position may see another, which is so if it is its segment's and not later."""
    places = torch.arange(segments.shape[1], device=segments.device)
    return (segments[:, :, None] == segments[:, None, :]) & (places[:, None] >= places)


class Transformer(nn.Module):
    """Item vectors and marks, [rows, length, any], and `visible` [rows, length, length] to a vector at each position.

    Order enters only as a penalty on attention that grows with distance, so a user's place in a row does not matter.
    """

    def __init__(self, problem: SequenceProblem) -> None:
        super().__init__()
        settings = problem.settings
        self._dim, self._heads, self._dropout = settings.embedding_dim, settings.heads, settings.dropout
        self.gain, self.bias = nn.Parameter(torch.ones(self._dim)), nn.Parameter(torch.zeros(self._dim))
        self.blocks = nn.ModuleList(_weights(problem.first_layer(number)) for number in range(settings.layers))
        self.marks = _weights(problem.first_marks())

    def forward(
        self, items: torch.Tensor, marks: torch.Tensor, visible: torch.Tensor, random: RandomSource | None = None
    ) -> torch.Tensor:
        def dropped(values: torch.Tensor) -> torch.Tensor:
            return values if random is None else random.dropout(values.flatten(1), self._dropout).view_as(values)

        places = torch.arange(items.shape[1], device=items.device, dtype=torch.float32)
        distances = ((places[:, None] - places).abs() + 1).log()
        hidden = BLOCKED * (1 - visible[:, None].float())
        states = dropped(_normalised(items.float()) + marks @ self.marks["table"])
        for block in self.blocks:
            penalties = hidden - block["slopes"][:, None, None] * distances
            states = states + dropped(
                self._attention(_normalised(states) @ block["attend"], penalties) @ block["merge"]
            )
            units = (_normalised(states) @ block["expand"] + block["expand_bias"]).relu()
            states = states + dropped(units @ block["contract"])
        return _normalised(states) * self.gain + self.bias

    def _attention(self, projected: torch.Tensor, penalties: torch.Tensor) -> torch.Tensor:
        """[rows, length, dim], from `projected` [rows, length, 3 * dim] and [rows, heads, length, length]."""
        width = self._dim // self._heads
        queries, keys, values = projected.unflatten(2, (3, self._heads, width)).permute(2, 0, 3, 1, 4).unbind()
        weights = (queries @ keys.transpose(2, 3) * width**-0.5 + penalties).softmax(-1)
        return (weights @ values).transpose(1, 2).flatten(2)


def _weights(first: dict[str, np.ndarray]) -> nn.ParameterDict:
    return nn.ParameterDict([(name, torch.from_numpy(values)) for name, values in first.items()])


def _normalised(values: torch.Tensor) -> torch.Tensor:
    return values * ((values * values).mean(-1, keepdim=True) + NORM_EPSILON).rsqrt()
