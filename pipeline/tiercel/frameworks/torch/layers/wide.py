"""The wide part of a ranker, which keeps it sound on data too small for its deep part."""

import operator
from functools import reduce

import torch
from torch import nn

from tiercel.frameworks.torch.layers.dense import Dense, in_float32
from tiercel.models.columns import Fields, descriptive


class WidePart(nn.Module):
    """For each label, a logistic regression plus a matrix factorisation of the user's fields by the item's.

    The regression's weights for ids are the first columns of their embeddings, one for each label. A label past
    the last column has none, and its head reads the other labels' terms.
    """

    def __init__(self, fields: Fields, numbers: int, dim: int, labels: int) -> None:
        super().__init__()
        self._fields, self._sides, self._labels = fields, fields.sides(), labels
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
                of_ids = [linear[0].sum(1), *(self._field(linear, name) for name in self._lists)]
                terms += [self._for_every_label(term) for term in of_ids]
            if all(self._sides):
                users, items = (sum(self._field(pooled, name) for name in side) for side in self._sides)
                terms.append(self.factors(users * items))
            return reduce(operator.add, terms)

    def _for_every_label(self, term: torch.Tensor) -> torch.Tensor:
        missing = self._labels - term.shape[1]
        return nn.functional.pad(term, (0, missing)) if missing else term

    def _field(self, pooled: list[torch.Tensor], name: str) -> torch.Tensor:
        if name in self._fields.lists:
            return pooled[1 + self._fields.lists.index(name)][:, 0].float()
        return pooled[0][:, self._fields.scalars.index(name)].float()
