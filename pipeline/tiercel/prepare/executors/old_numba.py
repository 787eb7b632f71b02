"""Lets the image's numba, which cuDF calls, work with NVIDIA's drivers from 580 on."""

# CUDA 13 added `_v2` forms of these, which take a context. An old numba prefers any `_v2`, passes none, and crashes.
_CALLS = ("cuCtxGetDevice", "cuCtxSynchronize")


def mend_driver_calls() -> None:
    """Point numba at the first forms, as its later releases do. Call this before it makes a context."""
    from numba.cuda.cudadrv.driver import driver

    if library := vars(driver).get("lib"):
        for name in _CALLS:
            setattr(library, f"{name}_v2", getattr(library, name))


def dask_setup(worker: object) -> None:
    """Dask calls this in a worker that preloads this module, before dask-cuda makes the worker's context."""
    mend_driver_calls()
