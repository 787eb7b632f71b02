"""Exact top-k with the catalogue on a GPU."""

import threading
from functools import cached_property

import numpy as np
import torch

from tiercel.frameworks.torch.devices import GPU
from tiercel.search.exact import ExactSearch, Pairs, pairs_among
from tiercel.trials import give_up, one_line

SCORES_AT_ONCE = 1 << 29
LEAST_SCORES = 1 << 22  # Fewer are found sooner on the CPU.
SPARE_ITEMS = 8
_GROUP_ITEMS = 64
_ON_THE_GPU = threading.Lock()  # Threads take turns, since the scores of each would fill its memory.


class GpuSearch(ExactSearch):
    """The GPU only shortlists, and the CPU scores the shortlist again. So the lists equal the CPU's, to the bit."""

    relative_speed = 100

    def __init__(self, items: np.ndarray, fallbacks: dict[str, str] | None = None) -> None:
        super().__init__(items)
        self._fallbacks = {} if fallbacks is None else fallbacks

    def search(
        self, queries: np.ndarray, k: int, exclude: Pairs | None = None, allowed: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        depth, items = k + SPARE_ITEMS, len(self._items)
        is_worth_it = allowed is None and len(queries) * items >= LEAST_SCORES and 0 < k < depth <= items
        if not is_worth_it or "gpu_search" in self._fallbacks:
            return super().search(queries, k, exclude, allowed)
        queries = np.ascontiguousarray(queries, np.float32)
        exclude = exclude or (np.empty(0, np.int32), np.empty(0, np.int32))
        slack = self.slack_of(queries)
        try:
            with _ON_THE_GPU:
                rough, shortlists = self._shortlists(queries, depth, exclude)
        except torch.OutOfMemoryError as error:
            give_up(self._fallbacks, "gpu_search", one_line(error))
            return super().search(queries, k, exclude)
        nums, scores = self.best_of(queries, np.where(rough > -np.inf, shortlists, -1), k)
        # Where the shortlist ends within rounding of the k-th score, as among many equal items, it may lack one.
        if (unsure := (rough[:, -1] > -np.inf) & (rough[:, -1] >= rough[:, k - 1] - slack)).any():
            nums[unsure], scores[unsure] = super().search(queries[unsure], k, pairs_among(exclude, unsure))
        return nums, scores

    def _among(self, items: np.ndarray) -> "GpuSearch":
        return GpuSearch(items, self._fallbacks)

    def _shortlists(self, queries: np.ndarray, depth: int, exclude: Pairs) -> tuple[np.ndarray, np.ndarray]:
        """Each query's best scores and their item_nums, [queries, depth] each, best first."""
        count, catalogue = len(self._items), self._catalogue
        known = (exclude[1] >= 0) & (exclude[1] < count)
        rows = exclude[0][known]
        barred = torch.tensor(np.stack([rows, exclude[1][known]]), dtype=torch.int64, device=GPU)
        on_gpu, step, found = torch.tensor(queries, device=GPU), max(1, SCORES_AT_ONCE // count), []
        for start in range(0, len(queries), step):
            scores = on_gpu[start : start + step] @ catalogue.T
            scores[:, count:] = -torch.inf
            own = barred[:, slice(*rows.searchsorted([start, start + step]))]
            scores[own[0] - start, own[1]] = -torch.inf
            found.append(_top(scores, depth))
        scores, nums = (torch.cat(parts).cpu().numpy() for parts in zip(*found, strict=True))
        return scores, nums

    @cached_property
    def _catalogue(self) -> torch.Tensor:
        items = torch.tensor(self._items, device=GPU)
        return torch.nn.functional.pad(items, [0, 0, 0, -len(items) % _GROUP_ITEMS])


def _top(scores: torch.Tensor, depth: int) -> tuple[torch.Tensor, torch.Tensor]:
    """As `topk`, in one pass over the scores: the best items lie in the groups with the best maxima."""
    grouped = scores.view(len(scores), _GROUP_ITEMS, -1)
    groups = grouped.amax(1).topk(min(depth, grouped.shape[2])).indices
    best, places = grouped.gather(2, groups[:, None].expand(-1, _GROUP_ITEMS, -1)).flatten(1).topk(depth)
    return best, places // groups.shape[1] * grouped.shape[2] + groups.gather(1, places % groups.shape[1])
