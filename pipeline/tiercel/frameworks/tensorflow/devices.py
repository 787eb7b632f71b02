"""Imports TensorFlow quietly, on the GPU that the worker has claimed if it can use that GPU."""

import ctypes
import logging
import os
import platform
from collections.abc import Callable
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from tiercel.hardware import Gpu
from tiercel.progress import say

# TensorFlow 2.12 has kernels for compute capabilities below 9. On 9 the driver compiles them, and from 10 on it cannot.
COMPILES_FROM, FAILS_FROM = (9, 0), (10, 0)
COMPILING_SECONDS = 3600.0
USE_TORCH = "Use PyTorch: `make train FRAMEWORK=torch`."
# CUDA 11 as the `gpu` extra installs it, with each library after those that it needs.
_CUDA_LIBRARIES = (
    "cuda_runtime/lib/libcudart.so.11.0",
    "cublas/lib/libcublasLt.so.11",
    "cublas/lib/libcublas.so.11",
    "cufft/lib/libcufft.so.10",
    "curand/lib/libcurand.so.10",
    "cusparse/lib/libcusparse.so.11",
    "cusolver/lib/libcusolver.so.11",
    "cudnn/lib/libcudnn.so.8",
    "nccl/lib/libnccl.so.2",
)


def start(gpu: Gpu | None, allow_seconds: Callable[[float], None]) -> str | None:
    """Returns why the GPU cannot be used, if it cannot."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    use_fast_cpu_kernels()
    caveat = gpu_caveat(gpu) if gpu else None
    too_new = gpu is not None and gpu.capability >= FAILS_FROM
    if too_new:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    elif gpu:
        os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
        os.environ.setdefault("TF_GPU_ALLOCATOR", "cuda_malloc_async")
        load_cuda_libraries()
        if caveat:
            os.environ.setdefault("CUDA_CACHE_MAXSIZE", str(4 << 30))  # The driver then keeps what it compiles.
            say(f"warning: {caveat}")
            allow_seconds(COMPILING_SECONDS)
    import tensorflow as tf

    for logger in ("tensorflow", "absl"):
        logging.getLogger(logger).setLevel(logging.ERROR)
    if too_new:
        return caveat
    if gpu and not tf.config.list_logical_devices("GPU"):
        return "TensorFlow cannot use the GPU without CUDA 11: run `pip install '.[gpu]'`, and see `tiercel doctor`."
    return None


def gpu_caveat(gpu: Gpu) -> str | None:
    """What a user has to know before TensorFlow 2.12 runs on this GPU."""
    if gpu.capability >= FAILS_FROM:
        return f"TensorFlow 2.12's kernels cannot run on the {gpu.name}. {USE_TORCH}"
    if gpu.capability >= COMPILES_FROM:
        return f"TensorFlow 2.12 has no kernels for the {gpu.name}; compiling them can take 30 minutes. {USE_TORCH}"
    return None


def use_fast_cpu_kernels() -> None:
    """TensorFlow 2.12 turns oneDNN on by itself only for some Intel processors; it is faster on others too."""
    if platform.machine() == "x86_64":
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")


def load_cuda_libraries() -> list[Path]:
    """TensorFlow asks for these by name and does not look among Python's packages, but finds them once loaded."""
    spec = find_spec("nvidia")
    roots = [Path(root) for root in spec.submodule_search_locations or ()] if spec else []
    loaded = []
    for path in (root / library for library in _CUDA_LIBRARIES for root in roots):
        with suppress(OSError):
            ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)
            loaded.append(path)
    for compiler in (root / "cuda_nvcc" for root in roots if loaded and (root / "cuda_nvcc/nvvm").is_dir()):
        os.environ.setdefault("XLA_FLAGS", f"--xla_gpu_cuda_data_dir={compiler}")
    return loaded
