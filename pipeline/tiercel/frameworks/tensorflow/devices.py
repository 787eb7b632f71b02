"""Imports TensorFlow quietly, on the GPU that the worker has claimed if it can use that GPU."""

import ctypes
import logging
import os
import platform
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from tiercel.hardware import Gpu, hide_gpus, reuse_freed_memory
from tiercel.progress import say

FAST_PATHS = ()
# For a GPU that a build has no kernels for, the driver compiles them. From this compute capability on it cannot.
FAILS_FROM = (10, 0)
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
)
# Horovod's NCCL, under the environment's root. Among the packages it would overwrite PyTorch's file of the same name.
_NCCL = "horovod-nccl/nvidia/nccl/lib/libnccl.so.2"


def start(gpu: Gpu | None, allow_seconds: Callable[[float], None]) -> str | None:
    """Returns why the GPU cannot be used, if it cannot."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    use_fast_cpu_kernels()
    if gpu:
        os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
        os.environ.setdefault("TF_GPU_ALLOCATOR", "cuda_malloc_async")
        load_cuda_libraries()
    else:  # A step makes and frees the same arrays again and again.
        reuse_freed_memory()
    import tensorflow as tf  # This does not start CUDA yet.

    for logger in ("tensorflow", "absl"):
        logging.getLogger(logger).setLevel(logging.ERROR)
    if gpu and (caveat := gpu_caveat(gpu, built_for())):
        if gpu.capability >= FAILS_FROM:
            hide_gpus()
            return caveat
        os.environ.setdefault("CUDA_CACHE_MAXSIZE", str(4 << 30))  # The driver then keeps what it compiles.
        say(f"warning: {caveat}")
        allow_seconds(COMPILING_SECONDS)
    if gpu and not tf.config.list_logical_devices("GPU"):
        return "TensorFlow cannot use the GPU without CUDA 11: run `pip install '.[gpu]'`, and see `tiercel doctor`."
    return None


def built_for() -> list[str]:
    """The architectures that this TensorFlow has kernels for, such as `sm_75`. NVIDIA's has more than the wheel."""
    import tensorflow as tf

    return list(tf.sysconfig.get_build_info().get("cuda_compute_capabilities", ()))


def gpu_caveat(gpu: Gpu, architectures: list[str]) -> str | None:
    """What a user has to know before a TensorFlow with kernels for these architectures runs on this GPU."""
    newest = max((int(re.sub(r"\D", "", each)) // 10 for each in architectures), default=None)
    if newest is None or gpu.capability[0] <= newest:  # Kernels serve every GPU of their major version.
        return None
    if gpu.capability >= FAILS_FROM:
        return f"This TensorFlow's kernels cannot run on the {gpu.name}. {USE_TORCH}"
    return f"This TensorFlow has no kernels for the {gpu.name}; compiling them can take 30 minutes. {USE_TORCH}"


def use_fast_cpu_kernels() -> None:
    """TensorFlow 2.12 turns oneDNN on by itself only for some Intel processors; it is faster on others too."""
    if platform.machine() == "x86_64":
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")


def load_cuda_libraries() -> list[Path]:
    """TensorFlow asks for these by name and does not look among Python's packages, but finds them once loaded."""
    spec = find_spec("nvidia")
    roots = [Path(root) for root in spec.submodule_search_locations or ()] if spec else []
    loaded = []
    for path in (*(root / library for library in _CUDA_LIBRARIES for root in roots), Path(sys.prefix, _NCCL)):
        with suppress(OSError):
            ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)
            loaded.append(path)
    for compiler in (root / "cuda_nvcc" for root in roots if loaded and (root / "cuda_nvcc/nvvm").is_dir()):
        os.environ.setdefault("XLA_FLAGS", f"--xla_gpu_cuda_data_dir={compiler}")
    return loaded
