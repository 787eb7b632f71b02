"""An embedding table whose rows TorchRec divides among the workers.

Only training steps go through TorchRec, since all workers have to take part in each of its look-ups. For everything
else the workers write their shards into one file, from which any of them can read rows by itself.
"""

import logging
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.distributed.optim import _apply_optimizer_in_backward
from torchrec import EmbeddingCollection, EmbeddingConfig, KeyedJaggedTensor
from torchrec.distributed import DistributedModelParallel, ShardingEnv
from torchrec.distributed.comm_ops import set_gradient_division
from torchrec.distributed.embedding import EmbeddingCollectionSharder
from torchrec.distributed.sharding_plan import construct_module_sharding_plan, row_wise
from torchrec.distributed.types import ShardingPlan

from tiercel.frameworks.interface import ShardedWeight
from tiercel.frameworks.torch.layers.embeddings import EmbeddingTable
from tiercel.frameworks.workers import Workers
from tiercel.models.optimizers import EPSILON, Optimizer
from tiercel.store.mapped import blocks, new_file, take_rows, write_rows

_NAME = "table"


class Shard(ShardedWeight):
    """This worker's rows of the table, or of its optimizer's state."""

    def __init__(self, name: str, whole: Any, workers: Workers, scratch: Path) -> None:
        """`whole` is TorchRec's ShardedTensor."""
        (own,) = whole.local_shards()
        self.name, self.shape, self.state = name, tuple(whole.size()), whole
        self.own: torch.Tensor = own.tensor.detach()
        self.span = range(start := own.metadata.shard_offsets[0], start + len(self.own))
        self._workers, self._scratch = workers, scratch
        self.published: np.ndarray | None = None
        self.assigned: np.ndarray | None = None

    def read(self) -> np.ndarray:
        assert self.published is not None, "The shards have changed since they were published."
        return self.published

    def assign(self, values: np.ndarray) -> None:
        assert isinstance(values, np.memmap)
        self.assigned = values

    def publish(self, on_progress: Callable[[], None]) -> np.ndarray:
        if self.published is None:
            made = new_file(self._scratch, self.shape) if self._workers.leads else None
            path = self._workers.broadcast(None if made is None else made.filename)
            for place, values in blocks(self.own):
                write_rows(path, self.span.start + place.start, values.cpu().numpy())  # type: ignore[attr-defined]
                on_progress()
            self._workers.gather(None)
            self.published = np.memmap(path, np.float32, "r", shape=self.shape) if made is None else made
        return self.read()

    def spread(self, on_progress: Callable[[], None]) -> None:
        whole, self.assigned = self.assigned, None
        if (place := self._workers.broadcast(None if whole is None else (whole.filename, whole.offset))) is None:  # type: ignore[attr-defined]
            return
        for rows, values in blocks(np.memmap(place[0], np.float32, "r", place[1], self.shape), self.span):
            self.set_rows(rows, values)
            on_progress()
        self.published = None
        self._workers.gather(None)  # Until now the leader has kept the file.

    def set_rows(self, rows: slice, values: np.ndarray) -> None:
        """Rows of the whole table, which lie in this shard."""
        self.own[rows.start - self.span.start : rows.stop - self.span.start] = torch.tensor(values)

    def is_finite(self) -> bool:
        return all(self._workers.gather(bool(self.own.sum().isfinite())))


class ShardedTable:
    """Takes the place of an `EmbeddingTable`'s own rows. Adagrad's update is part of TorchRec's backward pass."""

    def __init__(self, table: EmbeddingTable, problem: Any, workers: Workers, group: Any, device: torch.device) -> None:
        logging.getLogger("torch.fx._symbolic_trace").setLevel(logging.ERROR)
        set_gradient_division(False)  # The loss is a sum over all workers' rows.
        config = EmbeddingConfig(table.size, table.dim, _NAME, feature_names=[_NAME], init_fn=lambda _: None)
        collection, sharder = EmbeddingCollection([config], torch.device("meta")), EmbeddingCollectionSharder()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            # Attached any later, it would be ignored, and the table would silently not learn.
            _apply_optimizer_in_backward(torch.optim.Adagrad, collection.parameters(), {"lr": 0.0, "eps": EPSILON})
            # All ids are in one table that no worker can hold, so there is no other plan to choose.
            plan = construct_module_sharding_plan(
                collection, {_NAME: row_wise()}, sharder, workers.local_size, workers.size, device.type
            )
            environment, plans = ShardingEnv.from_process_group(group), ShardingPlan({"": plan})
            self._module = DistributedModelParallel(collection, environment, device, plans, [sharder], False)
            (rows,), (state,) = (
                self._module.state_dict().values(),
                self._module.fused_optimizer.state_dict()["state"].values(),
            )
            self.weight = Shard(_NAME, rows, workers, problem.shard_folder)
            self.slot = Shard("optimizer", *state.values(), workers, problem.shard_folder)  # type: ignore[call-arg]
        for place, values in problem.first_rows():
            if (start := max(place.start, self.weight.span.start)) < (stop := min(place.stop, self.weight.span.stop)):
                self.weight.set_rows(slice(start, stop), values[start - place.start : stop - place.start])
        self._looked_up: list[tuple[torch.Tensor, torch.Tensor, torch.Tensor]] = []
        table.gather, table.read = self._gather, self._read

    def restart(self, optimizer: Optimizer) -> None:
        """With fresh state, and this one's learning rate."""
        self.slot.own.fill_(*optimizer.slot_starts(is_embedding=True))
        for group in self._module.fused_optimizer.param_groups:
            group["lr"] = optimizer.learning_rate
        self._module.fused_optimizer.step()  # which only passes the rate on to the kernel

    def update(self, gradients: list[torch.Tensor]) -> None:
        """Each is [*ids.shape, dim], for one of the look-ups since the last call. Every worker calls this."""
        looked_up, self._looked_up, self.weight.published = self._looked_up, [], None
        _, vectors, places = looked_up[0]
        if len(looked_up) > 1:  # A row that both towers use gets one update, from the sum of its gradients.
            _, vectors, places = self._look_up(torch.cat([ids.flatten() for ids, *_ in looked_up]))
        rows = torch.cat([gradient.flatten(0, -2).float() for gradient in gradients])
        vectors.backward(torch.zeros_like(vectors).index_add_(0, places.flatten(), rows))

    def _look_up(self, ids: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Each distinct id travels once. They go as one list, so that workers' batches need not be of one size."""
        distinct, places = torch.unique(ids.long(), return_inverse=True)
        asked = KeyedJaggedTensor([_NAME], distinct, lengths=distinct.new_tensor([len(distinct)]))
        return ids, self._module(asked)[_NAME].values(), places

    def _gather(self, _: torch.Tensor, ids: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        self._looked_up.append(self._look_up(ids))
        _, vectors, places = self._looked_up[-1]
        return vectors.detach()[places].to(dtype)

    def _read(self, ids: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(take_rows(self.weight.read(), ids.cpu().numpy())).to(ids.device)
