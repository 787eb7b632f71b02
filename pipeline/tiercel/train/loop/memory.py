"""How much memory a model needs, and what to change when there is not that much."""

from contextlib import suppress
from pathlib import Path

import psutil
from merlin.schema import Schema, Tags

from tiercel.errors import InputError
from tiercel.frameworks.interface import Framework
from tiercel.models.columns import vocabulary_sizes
from tiercel.models.optimizers import SLOTS
from tiercel.models.settings import RetrievalSettings, Settings

_ACTIVATION_COPIES = 3
_CGROUP_FILES = (("memory.max", "memory.stat"), ("memory/memory.limit_in_bytes", "memory/memory.stat"))


class MemoryEstimate:
    """For one worker, which holds the whole table and its share of a batch."""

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
        # The host holds the weights and the optimizer's slots, if only to write a checkpoint. It also holds the best
        # epoch's weights, and two copies to make an average.
        slots = SLOTS[settings.optimizer]
        self._host_copies = slots + 2 + 2 * (settings.averaged_epochs > 1)
        self._device_copies = framework.table_copies_on_gpu(slots) if self._on_gpu else self._host_copies

    def refuse_above(self, host_bytes: int, gpu_bytes: int | None) -> None:
        """Raises InputError if the model cannot fit in so much."""
        on_host = self._table_bytes(self._host_copies) + (0 if self._on_gpu else self._batch_bytes)
        on_gpu = self._table_bytes(self._device_copies) + self._batch_bytes
        for place, needed, free in ((" on the GPU", on_gpu, gpu_bytes), ("", on_host, host_bytes)):
            if free is not None and needed > free:
                raise InputError(
                    f"Training needs about {_size(needed)}{place}, and {_size(free)} is free. {self.advice()}"
                )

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
