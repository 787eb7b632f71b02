"""The shallow part of a ranker, which keeps it sound on data too small for its deep part."""

import operator
from functools import reduce

import torch
from torch import nn

from tiercel.frameworks.torch.layers.dense import Dense, in_float32
from tiercel.models.columns import Fields, descriptive


class DirectTerms(nn.Module):
    """For each label, a logistic regression plus a matrix factorisation of the user's fields by the item's.

    The regression's weights for ids are the first columns of their embeddings, one for each label.
    """

    def __init__(self, fields: Fields, numbers: int, dim: int, labels: int) -> None:
        super().__init__()
        self._fields, self._sides = fields, fields.sides()
        self._lists = [column.name for column in descriptive(fields.columns) if column.is_list]
        self.numeric = Dense(numbers, labels, nn.init.zeros_, bias=None) if numbers else None
        if pairs := len(self._sides[0]) * len(self._sides[1]):
            start = min(1.0, (2 / pairs) ** 0.5)
            self.factors = Dense(dim, labels, lambda kernel: kernel.fill_(start), bias=None)

    def forward(
        self, linear: list[torch.Tensor], pooled: list[torch.Tensor], values: torch.Tensor | None
    ) -> torch.Tensor:
        """[rows, labels], from the pooled first columns, the pooled embeddings and numbers [rows, width]."""
        with in_float32(linear[0] if values is None else values):
            terms = [] if self.numeric is None else [self.numeric(values)]
            if pooled:
                terms += [linear[0].sum(1), *(self._field(linear, name) for name in self._lists)]
            if all(self._sides):
                users, items = (sum(self._field(pooled, name) for name in side) for side in self._sides)
                terms.append(self.factors(users * items))
            return reduce(operator.add, terms)

    def _field(self, pooled: list[torch.Tensor], name: str) -> torch.Tensor:
        if name in self._fields.lists:
            return pooled[1 + self._fields.lists.index(name)][:, 0].float()
        return pooled[0][:, self._fields.scalars.index(name)].float()
