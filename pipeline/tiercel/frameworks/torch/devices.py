"""Imports PyTorch, on the GPU that the worker has claimed if it can use that GPU."""

import os
from collections.abc import Callable

from tiercel.hardware import Gpu, reuse_freed_memory

GPU = "cuda"  # the device, which is the only GPU that a worker sees
FAST_PATHS = ("triton", "cuda_graph")


def start(gpu: Gpu | None, allow_seconds: Callable[[float], None]) -> str | None:
    """Returns why the GPU cannot be used, if it cannot."""
    # By default idle threads spin so long that a step takes ten times as long beside any other busy process.
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    os.environ.setdefault("KMP_BLOCKTIME", "0")
    if gpu is None:  # A step makes and frees the same arrays again and again. The largest get huge pages.
        reuse_freed_memory()
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    import torch

    if gpu is None:
        return None
    if torch.version.cuda is None:
        return f"PyTorch {torch.__version__} was built without CUDA: install a CUDA build, as `make setup-torch` does."
    try:
        torch.ones(1, device=GPU).sum().item()
    except RuntimeError as error:
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        return f"PyTorch, built for CUDA {torch.version.cuda}, cannot use the {gpu.name}: {reason}."
    return None
