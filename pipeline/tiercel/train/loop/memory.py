"""How much memory a model needs, and what to change when there is not that much."""

from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import psutil
from merlin.schema import Schema, Tags

from tiercel.frameworks.interface import Framework
from tiercel.models.columns import vocabulary_sizes
from tiercel.models.optimizers import SLOTS
from tiercel.models.settings import RetrievalSettings, Settings

_ACTIVATION_COPIES = 3
_SHARDED_MODELS = ("dlrm", "dcn", "two_tower", "joint")
_CGROUP_FILES = (("memory.max", "memory.stat"), ("memory/memory.limit_in_bytes", "memory/memory.stat"))


class MemoryEstimate:
    """For one worker, which holds its share of a batch, and the whole table or a shard."""

    def __init__(self, schema: Schema, settings: Settings, section: str, framework: Framework) -> None:
        self._section, self._settings, self._on_gpu = section, settings, framework.gpu is not None
        features = schema.excluding_by_tag(Tags.TARGET)
        if isinstance(settings, RetrievalSettings):
            features = features.excluding_by_tag(Tags.CONTEXT)
            products = min(settings.batch_size, max(vocabulary_sizes(features).values())) + settings.negatives
        else:
            products = len(features) ** 2
        self._rows = vocabulary_sizes(features)
        per_row = len(features) * settings.embedding_dim + products
        self._batch_bytes = 4 * _ACTIVATION_COPIES * per_row * -(-settings.batch_size // framework.workers.size)
        # Copies of a large table, such as the best epoch's, are on disk. TensorFlow makes one more to save it.
        slots = SLOTS[settings.optimizer]
        self._host_copies = slots + 1 + (not framework.can_shard)
        self._device_copies = framework.table_copies_on_gpu(slots) if self._on_gpu else self._host_copies

    def shortfall(self, host_bytes: int, gpu_bytes: int | None, shards: int = 1) -> str | None:
        """Says so if the model cannot fit in so much, with its table in so many parts."""
        # Beside a GPU, the host holds the table only to make it and to save it.
        on_host = self._table_bytes(1 if self._on_gpu else self._host_copies) // shards
        on_host += 0 if self._on_gpu else self._batch_bytes
        on_gpu = self._table_bytes(self._device_copies) // shards + self._batch_bytes
        for place, needed, free in ((" on the GPU", on_gpu, gpu_bytes), ("", on_host, host_bytes)):
            if free is not None and needed > free:
                each = f" for each of {shards} shards" if shards > 1 else ""
                return f"Training needs about {_size(needed)}{place}{each}, and {_size(free)} is free."
        return None

    def advice(self) -> str:
        """Where the memory goes, and the keys that shrink it."""
        total = self._table_bytes(self._device_copies)
        largest = sorted(self._rows.items(), key=lambda entry: -entry[1])[:3]
        per_id = total // max(sum(self._rows.values()), 1)
        tables = ", ".join(f"{name} ({rows:,} ids, {_size(rows * per_id)})" for name, rows in largest)
        return (
            f"Embeddings and their optimizer take {_size(total)}; the largest tables are {tables or 'none'}. "
            f"Shrink them with `min_count`, `max_size` or `hash_buckets` on a feature, `min_events` on users or items, "
            f"or a lower `{self._section}.embedding_dim` (now {self._settings.embedding_dim}). A batch takes "
            f"{_size(self._batch_bytes)}: lower `{self._section}.batch_size` (now {self._settings.batch_size})."
        )

    def _table_bytes(self, copies: int) -> int:
        return 4 * self._settings.embedding_dim * sum(self._rows.values()) * copies


def obstacle_to_sharding(settings: Settings, framework: Framework) -> str | None:
    """What would have to change for this model's table to be sharded."""
    if settings.model not in _SHARDED_MODELS:
        return f"use one of the models {', '.join(_SHARDED_MODELS)}"
    if not framework.can_shard:
        return "train in PyTorch, on several workers: `torchrun --nproc-per-node N -m tiercel train`"
    if framework.workers.size == 1:
        return "train on several workers, under torchrun or Ray"
    if settings.optimizer != "adagrad" or settings.embedding_dim % 4:
        return "use the optimizer `adagrad`, and an `embedding_dim` that is a multiple of 4"
    return None if find_spec("torchrec") else "install TorchRec, with `make setup-sharding`"


def free_host_bytes(workers_on_host: int) -> int:
    """One worker's share of the host's free memory, within any container's limit."""
    free = psutil.virtual_memory().available
    for limit_file, stat_file in _CGROUP_FILES:
        with suppress(OSError, ValueError):
            limit = int(Path("/sys/fs/cgroup", limit_file).read_text())
            stats = dict(line.split() for line in Path("/sys/fs/cgroup", stat_file).read_text().splitlines())
            free = min(free, limit - int(stats.get("anon", stats.get("total_rss", 0))))
    return free // workers_on_host


def _size(count: int) -> str:
    return f"{count / 2**30:,.1f} GiB" if count >= 2**30 else f"{count / 2**20:,.1f} MiB"
