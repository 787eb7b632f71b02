"""Whether to preprocess on a GPU."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import TypeVar

from tiercel.errors import InputError

T = TypeVar("T")


def on_best_device(device: str, write: Callable[[bool, dict[str, str]], T], *, on_cluster: bool) -> T:
    """Call `write` with whether to use the GPU, and with the fast paths that were given up and why."""
    return write(use_gpu(device, on_cluster=on_cluster), {})


def use_gpu(device: str, *, on_cluster: bool) -> bool:
    """`auto` stays on the CPU for a cluster, whose workers may have no GPU."""
    if device == "cpu" or (device == "auto" and on_cluster):
        return False
    problem = gpu_problem()
    if problem and device == "gpu":
        raise InputError(
            f"--device gpu cannot preprocess here: {problem}. "
            "Use the merlin-tensorflow container on a machine with an NVIDIA GPU, or --device cpu."
        )
    return problem is None


def gpu_problem() -> str | None:
    """Why cuDF cannot be used here, or None if it can."""
    for module in ("cudf", "dask_cudf"):
        if find_spec(module) is None:
            return f"{module} is not installed"
    from merlin.core.compat import HAS_GPU

    return None if HAS_GPU else "no NVIDIA GPU is visible"
