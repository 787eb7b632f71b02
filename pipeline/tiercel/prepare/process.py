"""Settings for a process that does nothing but preprocess. Only the command applies them."""

import gc
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

from tiercel.hardware import reuse_freed_memory


@contextmanager
def dedicated_process(needs_torch: bool = False) -> Iterator[None]:
    """Tune memory and imports for speed. Some of this lasts until the process ends."""
    if reuse_freed_memory():
        pa.set_memory_pool(pa.system_memory_pool())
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
