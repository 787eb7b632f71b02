"""The cores and NVIDIA GPUs that this process may use, found without starting CUDA, and its use of memory."""

import ctypes
import importlib
import math
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")
_CPU_INFO = Path("/proc/cpuinfo")
_AVX_512 = {"avx512f", "avx512cd", "avx512bw", "avx512dq", "avx512vl"}


@dataclass(frozen=True)
class Gpu:
    """A GPU. What the driver does not tell is left at its default."""

    handle: str  # as CUDA_VISIBLE_DEVICES names it
    name: str = "GPU"
    uuid: str = ""
    capability: tuple[int, int] = (0, 0)
    free_bytes: int | None = None


def usable_cores() -> int:
    """The cores that this process may run on, within any container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):  # Without a quota, the file is missing or says `max`.
        quota, period = map(int, _CPU_QUOTA.read_text().split())
        cores = min(cores, math.ceil(quota / period))
    return cores


def use_wide_matrix_kernels() -> None:
    """Call before NumPy is imported. Its OpenBLAS multiplies at half speed on processors that are newer than it is."""
    with suppress(OSError):
        if set(_CPU_INFO.read_text().split()) >= _AVX_512:
            os.environ.setdefault("OPENBLAS_CORETYPE", "SkylakeX")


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


def hide_gpus() -> None:
    """From every library that has not started CUDA yet, and from child processes."""
    os.environ["CUDA_VISIBLE_DEVICES"] = ""


def hide_gpus_from_merlin() -> None:
    """For a process whose data frames stay on the CPU. Other libraries still find the GPUs.

    Merlin counts GPUs once, on import. Finding one, it caps TensorFlow at half of the GPU's memory, or crashes if
    TensorFlow has started. It also imports cuDF, which may be what has just crashed.
    """
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    hide_gpus()
    try:
        importlib.import_module("merlin.core.has_gpu")
    finally:
        del os.environ["CUDA_VISIBLE_DEVICES"]
        os.environ.update({} if listed is None else {"CUDA_VISIBLE_DEVICES": listed})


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
