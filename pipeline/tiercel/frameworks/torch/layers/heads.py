"""The last layer of a built-in model: one output for each label."""

from collections.abc import Sequence

import torch
from torch import nn

from tiercel.frameworks.torch.layers.dense import Dense, in_float32, joined, normal
from tiercel.models.targets import Target


class Heads(nn.Module):
    """The wide part's terms [rows, labels] and hidden units [rows, units] to [rows, labels].

    Each output reads both, and has its own label's wide term added.
    """

    def __init__(self, targets: Sequence[Target], units: int) -> None:
        super().__init__()
        self.readouts = nn.ModuleDict()
        for position in sorted(range(len(targets)), key=str):  # as in stored weights
            bias = targets[position].constant_output
            self.readouts[str(position)] = Dense(len(targets) + units, 1, normal(0.05), bias)

    def forward(self, wide: torch.Tensor, units: torch.Tensor) -> torch.Tensor:
        with in_float32(units):
            both = torch.cat([wide, units.float()], 1)
            return joined([self.readouts[str(n)](both) for n in range(len(self.readouts))]) + wide
