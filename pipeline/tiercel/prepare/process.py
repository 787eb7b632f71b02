"""Settings for a process that does nothing but preprocess. Only the command applies them."""

import ctypes
import gc
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


@contextmanager
def dedicated_process(needs_torch: bool = False) -> Iterator[None]:
    """Tune memory and imports for speed. Some of this lasts until the process ends."""
    _reuse_freed_memory()
    gc.set_threshold(100_000)  # importing Merlin makes so many objects that collecting them is slow
    # Merlin imports these if it can, which takes seconds, and does without them otherwise.
    unused = ["tensorflow"] if needs_torch else ["tensorflow", "torch"]
    hidden = [name for name in unused if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".* dtype mappings did not load")
            warnings.filterwarnings("ignore", "The legacy Dask DataFrame")  # the only one that Merlin works with
            yield
    finally:
        for name in hidden:
            del sys.modules[name]
        gc.freeze()  # spares the last collection, at exit


def _reuse_freed_memory() -> None:
    """Otherwise each piece's arrays go back to the kernel, and the next piece faults the same pages in again."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 256 << 20)
        pa.set_memory_pool(pa.system_memory_pool())
