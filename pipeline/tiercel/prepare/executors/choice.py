"""Whether to preprocess on a GPU."""

from importlib.util import find_spec

from tiercel.errors import InputError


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
