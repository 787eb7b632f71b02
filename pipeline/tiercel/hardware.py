"""The cores and NVIDIA GPUs that this process may use, found without starting CUDA, and its use of memory."""

import ctypes
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


@dataclass(frozen=True)
class Gpu:
    """A GPU. What the driver does not tell is left at its default."""

    handle: str  # as CUDA_VISIBLE_DEVICES names it
    name: str = "GPU"
    uuid: str = ""
    capability: tuple[int, int] = (0, 0)
    free_bytes: int | None = None


def usable_cores() -> int:
    """The cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def reuse_freed_memory() -> bool:
    """Keep freed arrays for the next ones, which would otherwise fault the same pages in again. Needs glibc."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 256 << 20)
    return mallopt is not None


def visible_gpus(environment: Mapping[str, str] = os.environ) -> list[Gpu]:
    """The driver's GPUs, narrowed and ordered by CUDA_VISIBLE_DEVICES."""
    import pynvml

    try:
        pynvml.nvmlInit()
        count = pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError:
        return []
    return [_described(handle) for handle in visible_handles(environment.get("CUDA_VISIBLE_DEVICES"), count)]


def visible_handles(listed: str | None, count: int) -> list[str]:
    """What a value of CUDA_VISIBLE_DEVICES leaves of `count` GPUs. CUDA ignores all from the first wrong number on."""
    if listed is None:
        return [str(number) for number in range(count)]
    handles = []
    for handle in map(str.strip, listed.split(",") if count else ()):
        if not (handle.startswith(("GPU-", "MIG-")) or (handle.isdigit() and int(handle) < count)):
            break
        handles.append(handle)
    return handles


def _described(handle: str) -> Gpu:
    import pynvml

    def text(value: str | bytes) -> str:
        return value.decode() if isinstance(value, bytes) else value

    with suppress(pynvml.NVMLError):
        if handle.isdigit():
            gpu = pynvml.nvmlDeviceGetHandleByIndex(int(handle))
        else:
            gpu = pynvml.nvmlDeviceGetHandleByUUID(handle.encode())
        return Gpu(
            handle,
            name=text(pynvml.nvmlDeviceGetName(gpu)),
            uuid=text(pynvml.nvmlDeviceGetUUID(gpu)),
            capability=tuple(pynvml.nvmlDeviceGetCudaComputeCapability(gpu)),
            free_bytes=pynvml.nvmlDeviceGetMemoryInfo(gpu).free,
        )
    return Gpu(handle)
