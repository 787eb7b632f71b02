"""Adds up workers' gradients: dense ones by all-reduce, and of embeddings only the rows that the step used."""

from typing import Any

import torch
import torch.distributed as distributed

from tiercel.frameworks.interface import Position

# A table's gradient, as pairs of ids [...] and rows [..., dim]. Ids may repeat.
LookUps = list[tuple[torch.Tensor, torch.Tensor]]


def summed_by_id(look_ups: LookUps) -> tuple[torch.Tensor, torch.Tensor]:
    """The distinct ids, and the sum of each one's rows."""
    ids, places = torch.unique(torch.cat([ids.flatten() for ids, _ in look_ups]), return_inverse=True)
    dim = look_ups[0][1].shape[-1]
    sums = torch.zeros(len(ids), dim, device=ids.device)
    for own, (_, rows) in zip(places.split([ids.numel() for ids, _ in look_ups]), look_ups, strict=True):
        sums.index_add_(0, own, rows.reshape(-1, dim).float())
    return ids.long(), sums


class Exchange:
    """Over a process group of Gloo's or NCCL's."""

    def __init__(self, group: Any) -> None:
        self._group, self._size = group, distributed.get_world_size(group)

    def concat(self, values: torch.Tensor, position: Position) -> torch.Tensor:
        """One value for each row of the global batch, from one for each of this worker's rows."""
        whole = values.new_zeros(position.rows)
        whole[position.first_row : position.first_row + len(values)] = values
        distributed.all_reduce(whole, group=self._group)
        return whole

    def summed(
        self, dense: list[torch.Tensor], sparse: dict[int, LookUps]
    ) -> tuple[list[torch.Tensor], dict[int, LookUps], int]:
        """The same on every worker, with the bytes that it received."""
        flat = torch.cat([values.flatten() for values in dense])
        distributed.all_reduce(flat, group=self._group)
        pieces = flat.split([values.numel() for values in dense])
        gathered = {position: self._gathered(*summed_by_id(look_ups)) for position, look_ups in sparse.items()}
        received = flat.nbytes + sum(ids.nbytes + rows.nbytes for own in gathered.values() for ids, rows in own)
        return [piece.view_as(values) for piece, values in zip(pieces, dense, strict=True)], gathered, received

    def _gathered(self, ids: torch.Tensor, rows: torch.Tensor) -> LookUps:
        """Every worker's ids and rows, in rank order. An all-gather needs one size, so messages are padded."""
        counts = self._all_gather(ids.new_tensor([len(ids)])).flatten().tolist()
        message = ids.new_zeros(max(counts), 1 + rows.shape[1], dtype=torch.int32)
        message[: len(ids), 0], message[: len(ids), 1:] = ids, rows.view(torch.int32)
        messages = zip(self._all_gather(message), counts, strict=True)
        return [(own[:count, 0], own[:count, 1:].view(torch.float32)) for own, count in messages]

    def _all_gather(self, values: torch.Tensor) -> torch.Tensor:
        everyones = values.new_empty(self._size, *values.shape)
        distributed.all_gather(list(everyones), values, group=self._group)
        return everyones
