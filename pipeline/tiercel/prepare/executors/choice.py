"""Whether to preprocess on a GPU. Nothing here imports Merlin or cuDF before that is settled."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import TypeVar

from tiercel.errors import InputError, explain
from tiercel.hardware import hide_gpus_from_merlin, visible_gpus
from tiercel.prepare.executors.old_numba import mend_driver_calls
from tiercel.trials import first_failure, give_up, one_line

T = TypeVar("T")


def on_best_device(device: str, write: Callable[[bool, dict[str, str]], T], *, on_cluster: bool) -> T:
    """Call `write` with whether to use the GPU, and with the fast paths that were given up and why.

    Under `auto`, cuDF is given up if it fails its trial or the job itself. A failed `write` leaves nothing behind.
    """
    fallbacks: dict[str, str] = {}
    if use_gpu(device, on_cluster=on_cluster):
        if not (problem := first_failure("cudf").get("cudf")):
            try:
                mend_driver_calls()
                return write(True, fallbacks)
            except Exception as error:
                if explain(error):  # It would happen on the CPU too.
                    raise
                problem = f"It failed on this job: {one_line(error)}"
        if device == "gpu":
            raise _refusal(f"cuDF does not work. {problem}")
        give_up(fallbacks, "cudf", problem)
    hide_gpus_from_merlin()
    return write(False, fallbacks)


def use_gpu(device: str, *, on_cluster: bool) -> bool:
    """Whether to try it. `auto` stays on the CPU for a cluster, whose workers may have no GPU."""
    if device == "cpu" or (device == "auto" and on_cluster):
        return False
    problem = gpu_problem()
    if problem and device == "gpu":
        raise _refusal(problem)
    return problem is None


def gpu_problem() -> str | None:
    """What this machine lacks for cuDF, if anything."""
    for module in ("cudf", "dask_cudf"):
        if find_spec(module) is None:
            return f"{module} is not installed"
    return None if visible_gpus() else "no NVIDIA GPU is visible"


def _refusal(problem: str) -> InputError:
    return InputError(
        f"--device gpu cannot preprocess here: {problem.rstrip('.')}. "
        "Use the merlin-tensorflow container on a machine with an NVIDIA GPU, or --device cpu."
    )
