"""Adds up workers' gradients, in the way that `frameworks.traffic` describes."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
import torch.distributed as distributed

from tiercel.frameworks.interface import Position
from tiercel.frameworks.traffic import all_reduce_bytes

# A table's gradient, as pairs of ids [...] and rows [..., dim]. Ids may repeat.
LookUps = list[tuple[torch.Tensor, torch.Tensor]]


def summed_by_id(look_ups: LookUps) -> tuple[torch.Tensor, torch.Tensor]:
    """The distinct ids, and the sum of each one's rows."""
    ids, places = _distinct([ids for ids, _ in look_ups])
    return ids.long(), _summed_at(places, len(ids), look_ups)


def _distinct(ids: list[torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
    return torch.unique(torch.cat([own.flatten() for own in ids]), return_inverse=True)


def _summed_at(places: torch.Tensor, count: int, look_ups: LookUps) -> torch.Tensor:
    dim = look_ups[0][1].shape[-1]
    sums = torch.zeros(count, dim, device=places.device)
    for own, (_, rows) in zip(places.split([ids.numel() for ids, _ in look_ups]), look_ups, strict=True):
        sums.index_add_(0, own, rows.reshape(-1, dim).float())
    return sums


class Announced(NamedTuple):
    """A table's ids, on their way to the other workers."""

    places: torch.Tensor  # of each look-up among this worker's distinct ids
    everyones: Callable[[], list[torch.Tensor]]  # waits for each worker's distinct ids


class Exchange:
    """Over a process group of Gloo's or NCCL's. `received` counts bytes."""

    def __init__(self, group: Any) -> None:
        self._group, self._size, self._rank = group, distributed.get_world_size(group), distributed.get_rank(group)
        self.received = 0.0

    def concat(self, values: torch.Tensor, position: Position) -> torch.Tensor:
        """One value for each row of the global batch, from one for each of this worker's rows."""
        whole = values.new_zeros(position.rows)
        whole[position.first_row : position.first_row + len(values)] = values
        distributed.all_reduce(whole, group=self._group)
        return whole

    def add(self, dense: list[torch.Tensor]) -> Callable[[], list[torch.Tensor]]:
        """Start to add these up. The function returned waits for the sums, which are the same on every worker."""
        flat = torch.cat([values.flatten() for values in dense])
        adding = self._all_reduce(flat)

        def sums() -> list[torch.Tensor]:
            adding.wait()
            pieces = flat.split([values.numel() for values in dense])
            return [piece.view_as(values) for piece, values in zip(pieces, dense, strict=True)]

        return sums

    def announce(self, ids: list[torch.Tensor]) -> Announced:
        """Start to tell the other workers which rows of a table this one has looked up."""
        mine, places = _distinct(ids)
        counts = torch.cat(self._all_gather(mine.new_tensor([len(mine)]), [1] * self._size)()).tolist()
        return Announced(places, self._all_gather(mine.int(), counts))

    def summed_rows(self, announced: Announced, look_ups: LookUps) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        """Ids and their summed rows, with no id twice. What needs no other worker comes first, to be used meanwhile."""
        everyones = announced.everyones()
        ids, places, holders = torch.unique(torch.cat(everyones), return_inverse=True, return_counts=True)
        is_shared, places = holders > 1, places.split([len(own) for own in everyones])
        shared_ids, are_single = ids[is_shared], [~is_shared[own] for own in places]
        single_ids = [own[single].long() for own, single in zip(everyones, are_single, strict=True)]
        # My rows are laid out as they are sent: those that several workers used, and then those that only I did.
        shared, only_mine = len(shared_ids), are_single[self._rank]
        slots = torch.where(only_mine, shared + only_mine.cumsum(0), is_shared.cumsum(0)[places[self._rank]]) - 1
        rows = _summed_at(slots[announced.places], shared + len(single_ids[self._rank]), look_ups)
        adding = self._all_reduce(rows[:shared])
        singles = self._all_gather(rows[shared:], [len(own) for own in single_ids])
        yield single_ids[self._rank], rows[shared:]
        adding.wait()
        yield shared_ids.long(), rows[:shared]
        yield from (pair for rank, pair in enumerate(zip(single_ids, singles(), strict=True)) if rank != self._rank)

    def _all_reduce(self, values: torch.Tensor) -> Any:
        self.received += all_reduce_bytes(values.nbytes, self._size)
        return distributed.all_reduce(values, group=self._group, async_op=True)

    def _all_gather(self, values: torch.Tensor, counts: list[int]) -> Callable[[], list[torch.Tensor]]:
        """Start to gather every worker's `counts` rows. An all-gather needs one size, so messages are padded."""
        everyones = values.new_empty(self._size, max(*counts, 1), *values.shape[1:])
        message = values.new_empty(everyones.shape[1:])
        message[: len(values)], message[len(values) :] = values, 0
        self.received += (self._size - 1) * message.nbytes
        gathering = distributed.all_gather(list(everyones), message, group=self._group, async_op=True)

        def gathered() -> list[torch.Tensor]:
            gathering.wait()
            return [own[:count] for own, count in zip(everyones, counts, strict=True)]

        return gathered
