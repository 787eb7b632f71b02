"""Dense layers with Keras's layout and first weights, and the numeric features that they take."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import pairwise

import torch
from merlin.schema import Schema
from torch import nn

from tiercel.models.columns import LONGEST_VECTOR, numeric_columns, row_shape

Fill = Callable[[torch.Tensor], torch.Tensor]


def normal(deviation: float) -> Fill:
    """Fills a kernel from a normal distribution."""
    return lambda kernel: nn.init.normal_(kernel, std=deviation)


class Dense(nn.Module):
    """[rows, inputs] to [rows, units]. The kernel is [inputs, units], and `bias` is where the bias starts, or None."""

    def __init__(self, inputs: int, units: int, fill: Fill = nn.init.xavier_uniform_, bias: float | None = 0.0) -> None:
        super().__init__()
        self.kernel = nn.Parameter(fill(torch.empty(inputs, units)))
        self.bias = None if bias is None else nn.Parameter(torch.full([units], bias))

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        return values @ self.kernel if self.bias is None else torch.addmm(self.bias, values, self.kernel)


def network(inputs: int, widths: Sequence[int]) -> nn.Sequential:
    """Dense layers, each with a ReLU."""
    return nn.Sequential(*(part for pair in pairwise([inputs, *widths]) for part in (Dense(*pair), nn.ReLU(True))))


def unit_length(vectors: torch.Tensor) -> torch.Tensor:
    """Each row at length 1. A row of zeros stays so."""
    vectors = vectors.float()
    return vectors * (vectors * vectors).sum(-1, keepdim=True).clamp(min=1e-12).rsqrt()


def precision_kind(like: torch.Tensor) -> str:
    """The kind of device whose `autocast` governs this tensor."""
    return "cuda" if like.is_cuda else "cpu"


def in_float32(like: torch.Tensor) -> AbstractContextManager[object]:
    """Suspends mixed precision, for the last sums of a logit, whose rounding would tie rows."""
    kind = precision_kind(like)
    return torch.autocast(kind, enabled=False) if torch.is_autocast_enabled(kind) else nullcontext()


class Numbers:
    """A schema's numeric and vector features as one matrix [rows, width]. Scalars come first."""

    def __init__(self, schema: Schema) -> None:
        columns = numeric_columns(schema)
        self._scalars = [column.name for column in columns if not column.is_list]
        self._vectors = [column.name for column in columns if column.is_list]
        self.width = len(self._scalars) + sum(row_shape(columns[name])[0] for name in self._vectors)

    def __call__(self, inputs: Mapping[str, torch.Tensor]) -> torch.Tensor | None:
        parts = [torch.stack([inputs[name] for name in self._scalars], 1).float()] if self._scalars else []
        for vectors in (inputs[name].float() for name in self._vectors):
            lengths = (vectors * vectors).sum(1, keepdim=True).sqrt()
            parts.append(vectors * (LONGEST_VECTOR / lengths.clamp(min=LONGEST_VECTOR)))
        return joined(parts) if parts else None


def joined(parts: Sequence[torch.Tensor]) -> torch.Tensor:
    """Side by side, without the copy that `cat` makes of a single part."""
    return parts[0] if len(parts) == 1 else torch.cat(list(parts), 1)
