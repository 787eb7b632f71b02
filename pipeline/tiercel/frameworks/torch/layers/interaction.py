"""DLRM's pairwise dot products and the layer after them, fused."""

from typing import Any

import numpy as np
import torch
from torch import nn

# A GPU's matrix units need sizes that are multiples of this.
_ALIGNMENT = 8


class DenseInteraction(nn.Module):
    """Fields [rows, some, dim], in several parts, to [rows, units]: their dot products, then a layer without a bias.

    Picking the triangle out of every row's products costs more than the products. The kernel is spread over the square
    instead, which is done once a batch.
    """

    slots: torch.Tensor

    def __init__(self, fields: int, units: int) -> None:
        super().__init__()
        left, right = np.triu_indices(fields, 1)
        self._fields, aligned = fields, fields + -fields % _ALIGNMENT
        slots = np.full((aligned, aligned), len(left))
        slots[left, right] = slots[right, left] = np.arange(len(left))
        self.register_buffer("slots", torch.from_numpy(slots), persistent=False)
        self.kernel = nn.Parameter(nn.init.xavier_uniform_(torch.empty(len(left), units)))

    def forward(self, parts: list[torch.Tensor]) -> torch.Tensor:
        count, first = self._fields, parts[0]
        if first.dtype == torch.bfloat16:
            count = len(self.slots)
            parts = [*parts, first.new_zeros(first.shape[0], count - self._fields, first.shape[2])]
        fields = torch.cat([part.to(first.dtype) for part in parts], 1)
        products = _Products.apply(fields) if self.training else fields @ fields.mT
        halves = nn.functional.pad(self.kernel / 2, [0, 0, 0, 1])
        return products.flatten(1) @ halves.index_select(0, self.slots[:count, :count].flatten())


class _Products(torch.autograd.Function):
    """The products' gradient is symmetric, so one product gives that of both factors."""

    @staticmethod
    def forward(context: Any, fields: torch.Tensor) -> torch.Tensor:
        context.save_for_backward(fields)
        return fields @ fields.mT

    @staticmethod
    def backward(context: Any, upstream: torch.Tensor) -> torch.Tensor:
        (fields,) = context.saved_tensors
        return torch.empty_like(fields).baddbmm_(upstream, fields, beta=0, alpha=2)
