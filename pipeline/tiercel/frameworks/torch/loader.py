"""Merlin's PyTorch loader, over Tiercel's schedule."""

import os
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Executor
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from merlin.dataloader.torch import Loader as StockLoader
from merlin.io import Dataset

from tiercel.loader.arrays import Column, Ragged, join, split
from tiercel.loader.scheduled import ScheduledLoader
from tiercel.loader.stream import Assemble, on_host

Tensors = dict[str, torch.Tensor]


class TorchLoader(ScheduledLoader, StockLoader):
    """Yields `(features, labels)` as the stock loader does, as tensors on `device`.

    It takes the keywords of `Loader`. `batch_size` is global. Rank and size are those of `torch.distributed`, once it
    is initialised, unless given. For a GPU, a whole shuffle window is copied at once, and shuffled and cut there.
    """

    def __init__(
        self,
        dataset: Dataset | str | os.PathLike[str],
        batch_size: int,
        shuffle: bool = True,
        *,
        device: str | int | torch.device = "cpu",
        **keywords: Any,
    ) -> None:
        super().__init__(dataset, batch_size, shuffle, **keywords)
        self._target = torch.device(device)

    def __iter__(self) -> Iterator[Any]:
        if (workers := torch.utils.data.get_worker_info()) and workers.num_workers > 1:
            raise ValueError("each of a DataLoader's workers would yield every row; TorchLoader has its own threads")
        return super().__iter__()

    def _columns(self, epoch: int, first_step: int, device: torch.device) -> Generator[Tensors, None, None]:
        """For Tiercel's own step: any epoch from any step on, with the labels among the features."""
        return self._stream(epoch, first_step, _assemble_on(device))

    def _launched_position(self) -> tuple[int, int]:
        group = torch.distributed
        return (group.get_rank(), group.get_world_size()) if group.is_available() and group.is_initialized() else (0, 1)

    def _assemble(self) -> Assemble:
        return _assemble_on(self._target)


def _assemble_on(device: torch.device) -> Assemble:
    return _assemble_on_gpu(device) if device.type == "cuda" else on_host(partial(_cut, device), np.int64)


def _cut(device: torch.device, column: Any, edges: np.ndarray) -> Sequence[torch.Tensor]:
    return torch.as_tensor(column[edges[0] : edges[-1]], device=device).split(np.diff(edges).tolist())


def _assemble_on_gpu(device: torch.device) -> Assemble:
    copies = _copy_stream(device)

    def assemble(
        pieces: dict[str, list[Column]], order: np.ndarray | None, sizes: list[int], pool: Executor
    ) -> Iterator[Tensors]:
        def stage(name: str) -> Ragged | torch.Tensor:
            own = pieces[name]
            with torch.cuda.device(copies.device):
                return join(own, order) if isinstance(own[0], Ragged) else _pinned(own)  # type: ignore[return-value]

        columns: dict[str, Any] = dict(zip(pieces, pool.map(stage, pieces), strict=True))
        dense = [name for name, column in columns.items() if isinstance(column, torch.Tensor)]
        with torch.cuda.stream(copies):
            rows = None if order is None else _pinned([order]).to(copies.device, non_blocking=True)
            for name in dense:
                arrived = columns[name].to(copies.device, non_blocking=True)
                columns[name] = arrived if rows is None else arrived[rows]
        ready = copies.record_event()

        def batches() -> Iterator[Tensors]:
            training = torch.cuda.current_stream(copies.device)
            training.wait_event(ready)
            for name in dense:
                columns[name].record_stream(training)  # Otherwise its memory could be reused under a queued step.
            yield from split(columns, sizes, partial(_cut, device), np.int64)

        return batches()

    return assemble


@cache
def _copy_stream(device: torch.device) -> torch.cuda.Stream:
    """It lets the next window arrive while this one is trained on. PyTorch keeps freed memory for each stream."""
    return torch.cuda.Stream(device)


def _pinned(pieces: list[Any]) -> torch.Tensor:
    """The pieces end to end, in memory that the GPU can read without the host's help."""
    dtype = np.result_type(*pieces)
    shape = sum(map(len, pieces)), *pieces[0].shape[1:]
    pinned = torch.empty(shape, dtype=torch.from_numpy(np.empty(0, dtype)).dtype, pin_memory=True)
    np.concatenate(pieces, out=pinned.numpy())
    return pinned
