"""All categorical features in one table, so that a step makes one look-up and one sparse update."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import torch
from merlin.schema import Schema
from torch import nn

from tiercel.encoding.vocabulary import PADDING, UNKNOWN
from tiercel.frameworks.torch.layers.dense import joined, precision_kind
from tiercel.frameworks.torch.randomness import RandomSource
from tiercel.models.columns import Fields, row_shape, table_rows, vocabulary_of
from tiercel.models.dropout import in_256ths


class Use(NamedTuple):
    """A look-up in training. The gradient is taken for the gathered rows, never for the whole table."""

    ids: torch.Tensor
    leaves: list[torch.Tensor]  # the rows, and perhaps a copy of their first columns

    def gradient(self, of_leaves: list[torch.Tensor]) -> torch.Tensor:
        """[*ids.shape, dim]"""
        rows, *first_columns = of_leaves
        for columns in first_columns:
            rows = rows.contiguous() if 0 in rows.stride() else rows
            rows[..., : columns.shape[-1]] += columns
        return rows


class EmbeddingTable(nn.Module):
    """`rows` [codes, dim] holds the schema's vocabularies one after another."""

    def __init__(self, schema: Schema, first_values: np.ndarray) -> None:
        super().__init__()
        self.rows = nn.Parameter(torch.from_numpy(first_values), requires_grad=False)
        self.dim, self.rows_by_vocabulary = first_values.shape[1], table_rows(schema)
        self.gather = lambda table, ids, dtype: nn.functional.embedding(ids, table).to(dtype)
        self.read: Callable[[torch.Tensor], torch.Tensor] | None = None  # outside training, if `rows` is not the table
        self.size = sum(rows.stop - rows.start for rows in self.rows_by_vocabulary.values())
        self._uses: list[Use] = []
        if len(first_values) < self.size:
            self.read = lambda ids: torch.zeros(*ids.shape, self.dim)

    def forward(self, ids: torch.Tensor, first_columns: int = 0) -> tuple[torch.Tensor, torch.Tensor]:
        """[*ids.shape, dim], and its first columns apart, so that their gradient needs no array of full width."""
        if not self.training:
            vectors = self.read(ids) if self.read else nn.functional.embedding(ids, self.rows)
            return vectors, vectors[..., :first_columns]
        dtype = torch.bfloat16 if torch.is_autocast_enabled(precision_kind(ids)) else torch.float32
        vectors = self.gather(self.rows, ids, dtype)
        narrow = vectors[..., :first_columns].to(torch.float32, copy=True)
        self._uses.append(
            Use(ids, [leaf.requires_grad_() for leaf in ([vectors, narrow] if first_columns else [vectors])])
        )
        return vectors, narrow

    def take_uses(self) -> list[Use]:
        """The look-ups in training since the last call."""
        uses, self._uses = self._uses, []
        return uses


class LookUp(NamedTuple):
    """A batch's embeddings, for each place that holds a code: the scalars, and then every list's entries."""

    ids: torch.Tensor  # [rows, places], rows of the table
    vectors: torch.Tensor  # [rows, places, dim]
    first_columns: torch.Tensor  # [rows, places, as many as were asked for]
    pooling: dict[str, torch.Tensor]  # by list, [rows, spans, length]: each entry's weight, and 0 for padding


class FieldEmbeddings(nn.Module):
    """Looks up and pools `fields`. In training, a scalar code is replaced by the unknown one at its column's rate."""

    first_rows: torch.Tensor
    rates: torch.Tensor

    def __init__(self, fields: Fields, table: EmbeddingTable, unknown_rates: Mapping[str, float]) -> None:
        super().__init__()
        self.table, self.fields = table, fields
        lengths = [row_shape(fields.columns[name])[0] for name in fields.lists]
        self.widths = [len(fields.scalars), *lengths]
        starts = [
            table.rows_by_vocabulary[vocabulary_of(fields.columns[n])].start for n in fields.scalars + fields.lists
        ]
        first_rows = np.repeat(np.array(starts, np.int32), [1] * len(fields.scalars) + lengths)
        rates = np.array([unknown_rates.get(name, 0.0) for name in fields.scalars], np.float32)
        self._hides = bool(rates.any())
        self.register_buffer("first_rows", torch.from_numpy(first_rows), persistent=False)
        self.register_buffer("rates", torch.from_numpy(in_256ths(rates)), persistent=False)
        self.poolings = nn.ModuleList(_Pooling(*fields.pooling(name)) for name in fields.lists)

    def forward(
        self, inputs: Mapping[str, torch.Tensor], random: RandomSource | None = None, first_columns: int = 0
    ) -> LookUp:
        """From codes, [rows] or [rows, length] for each column."""
        codes = [inputs[name] for name in self.fields.lists]
        pooling = {name: pool(own) for name, pool, own in zip(self.fields.lists, self.poolings, codes, strict=True)}
        if self.fields.scalars:
            scalars = torch.stack([inputs[name] for name in self.fields.scalars], 1)
            if random is not None and self._hides:
                scalars.masked_fill_(random.chance(scalars, self.rates), UNKNOWN)
            codes.insert(0, scalars)
        ids = joined(codes) + self.first_rows
        vectors, narrow = self.table(ids, first_columns)
        return LookUp(ids, vectors, narrow, pooling)

    def pooled(self, found: LookUp, values: torch.Tensor) -> list[torch.Tensor]:
        """From `values` [rows, places, width]: the scalars' [rows, scalars, width], then each list's for each span."""
        if not found.pooling:
            return [values]
        scalars, *lists = values.split(self.widths, 1)
        return [scalars, *(weights @ own for weights, own in zip(found.pooling.values(), lists, strict=True))]


class _Pooling(nn.Module):
    """A list's codes [rows, length] to its entries' weights [rows, spans, length]."""

    decay: torch.Tensor
    norms: torch.Tensor

    def __init__(self, decay: np.ndarray, norms: np.ndarray) -> None:
        super().__init__()
        # Both are indexed by a count of entries, and a count of 0 stands for padding or for an empty list.
        self.register_buffer("decay", torch.tensor(np.pad(decay.T, [(1, 0), (0, 0)])), persistent=False)
        self.register_buffer(
            "norms", torch.tensor(np.pad(norms.T, [(1, 0), (0, 0)], constant_values=1)), persistent=False
        )

    def forward(self, codes: torch.Tensor) -> torch.Tensor:
        present = (codes != PADDING).long()
        so_far = present.cumsum(1)
        lengths = so_far[:, -1:]
        from_the_end = (lengths + 1 - so_far) * present
        return (self.decay[from_the_end] / self.norms[lengths]).transpose(1, 2)
