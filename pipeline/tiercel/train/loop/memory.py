"""How much memory a model needs, and what to change when there is not that much."""

from contextlib import suppress
from pathlib import Path

import psutil
import tensorflow as tf
from merlin.schema import Schema, Tags

from tiercel.errors import InputError
from tiercel.frameworks.tensorflow.layers.embeddings import vocabulary_sizes
from tiercel.models.settings import RetrievalSettings, Settings

_ACTIVATION_COPIES = 3
_CGROUP_FILES = (("memory.max", "memory.stat"), ("memory/memory.limit_in_bytes", "memory/memory.stat"))


class MemoryEstimate:
    """For one worker, which holds the whole table and its share of a batch."""

    def __init__(self, schema: Schema, settings: Settings, section: str, workers: int) -> None:
        self._section, self._settings = section, settings
        features = schema.excluding_by_tag(Tags.TARGET)
        if isinstance(settings, RetrievalSettings):
            features = features.excluding_by_tag(Tags.CONTEXT)
            products = min(settings.batch_size, max(vocabulary_sizes(features).values())) + settings.negatives
        else:
            products = len(features) ** 2
        self._rows = vocabulary_sizes(features)
        # Weights and Adagrad's accumulators; on the host also the best epoch's copy, and two to make an average.
        copies = 2 if _gpus() else 3 + 2 * (settings.averaged_epochs > 1)
        self._bytes_per_id = 4 * settings.embedding_dim * copies
        per_row = len(features) * settings.embedding_dim + products
        self.batch_bytes = 4 * _ACTIVATION_COPIES * per_row * -(-settings.batch_size // workers)
        self.table_bytes = self._bytes_per_id * sum(self._rows.values())

    def refuse_above(self, free: int) -> None:
        if (needed := self.table_bytes + self.batch_bytes) > free:
            raise InputError(f"Training needs about {_size(needed)}, and {_size(free)} is free. {self.advice()}")

    def advice(self) -> str:
        largest = sorted(self._rows.items(), key=lambda entry: -entry[1])[:3]
        tables = ", ".join(f"{name} ({rows:,} ids, {_size(rows * self._bytes_per_id)})" for name, rows in largest)
        return (
            f"Embeddings and their optimizer take {_size(self.table_bytes)}; "
            f"the largest tables are {tables or 'none'}. "
            f"Shrink them with `min_count`, `max_size` or `hash_buckets` on a feature, `min_events` on users or items, "
            f"or a lower `{self._section}.embedding_dim` (now {self._settings.embedding_dim}). A batch takes "
            f"{_size(self.batch_bytes)}: lower `{self._section}.batch_size` (now {self._settings.batch_size})."
        )


def free_bytes(workers_on_host: int) -> int:
    """What one worker can still use: on its GPU, or else of the host's memory within any container's limit."""
    if _gpus():
        from merlin.core.compat import device_mem_size

        return device_mem_size(kind="total")
    free = psutil.virtual_memory().available
    for limit_file, stat_file in _CGROUP_FILES:
        with suppress(OSError, ValueError):
            limit = int(Path("/sys/fs/cgroup", limit_file).read_text())
            stats = dict(line.split() for line in Path("/sys/fs/cgroup", stat_file).read_text().splitlines())
            free = min(free, limit - int(stats.get("anon", stats.get("total_rss", 0))))
    return free // workers_on_host


def _gpus() -> bool:
    return bool(tf.config.get_visible_devices("GPU"))


def _size(count: int) -> str:
    return f"{count / 2**30:,.1f} GiB" if count >= 2**30 else f"{count / 2**20:,.1f} MiB"
