"""GPUs, memory and disk."""

import platform
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import psutil

from tiercel.doctor.finding import Finding
from tiercel.doctor.probing import Probe
from tiercel.frameworks.tensorflow.devices import gpu_caveat
from tiercel.frameworks.torch.devices import FAST_PATHS
from tiercel.hardware import usable_cores, visible_gpus
from tiercel.trials import WITHOUT, first_failure

GPU_MODULES = ["cudf", "dask_cudf"]
GIB = 2**30
LEAST_MEMORY = 4 * GIB
LEAST_DISK = 2 * GIB
LEAST_SHARED_MEMORY = 1 * GIB

_USE_THE_IMAGE = "Use the GPU image: `make docker docker-run`."
_FRAMEWORKS = {
    "tensorflow": (
        "TensorFlow",
        "It needs CUDA 11: run `make setup`, or `pip install '.[gpu]'`.",
    ),
    "torch": ("PyTorch", "It needs a CUDA build that the driver supports: see docs/install.md."),
}


def check_machine(probes: Mapping[str, Probe]) -> Iterator[Finding]:
    """Findings on the GPUs, the processor, memory and disk."""
    yield from check_gpus(probes)
    yield Finding("ok", "processor", f"{usable_cores()} cores, {platform.machine()}")
    yield check_room("memory", psutil.virtual_memory().available, LEAST_MEMORY, "Close other programs.")
    if Path("/dev/shm").is_dir():
        remedy = "Ray and NCCL need more. Give `docker run` the flag --ipc=host, or --shm-size=2g."
        yield check_room("shared memory", shutil.disk_usage("/dev/shm").free, LEAST_SHARED_MEMORY, remedy)
    yield check_room("disk, here", shutil.disk_usage(".").free, LEAST_DISK, "Free some, or pass --run-dir.")
    temporary = shutil.disk_usage(tempfile.gettempdir()).free
    yield check_room("disk, temporary", temporary, LEAST_DISK, "Free some, or set TMPDIR.")


def check_room(subject: str, free: int, least: int, remedy: str) -> Finding:
    """A warning if fewer than `least` bytes are free."""
    detail = f"{free / GIB:,.2f} GiB free"
    return Finding("ok", subject, detail) if free >= least else Finding("warning", subject, detail, remedy)


def check_gpus(probes: Mapping[str, Probe]) -> Iterator[Finding]:
    """The GPUs, whether each framework can use them, cuDF, and the fast paths' trials."""
    try:
        gpus = _list_gpus()
    except (OSError, subprocess.SubprocessError):
        gpus = []
        remedy = "Repair the NVIDIA driver; in Docker, pass --gpus all. Until then jobs run on the CPU."
        yield Finding("warning", "GPU", "nvidia-smi fails or hangs", remedy)
    else:
        yield from (Finding("ok", "GPU", gpu) for gpu in gpus)
        if not gpus:
            yield Finding("absent", "GPU", "none found; jobs run on the CPU")
    for module, (name, remedy) in _FRAMEWORKS.items():
        if gpus and module in probes and probes[module].facts.get("gpus") == 0:
            yield Finding("warning", "GPU training", f"{name} sees no GPU", f"Check CUDA_VISIBLE_DEVICES. {remedy}")
    if gpus and "tensorflow" in probes:
        built_for = probes["tensorflow"].facts.get("built_for", [])
        for caveat in dict.fromkeys(filter(None, (gpu_caveat(gpu, built_for) for gpu in visible_gpus()))):
            yield Finding("warning", "GPU training", *caveat.split(". ", 1))
    for module in GPU_MODULES:
        probe = probes[module]
        if not probe.error:
            yield Finding("ok", module, probe.version)
        elif probe.installed:
            yield Finding("warning", module, probe.error, "It needs a GPU and its driver; in Docker, pass --gpus all.")
        else:
            yield Finding("absent", module, "only needed to preprocess on a GPU", _USE_THE_IMAGE if gpus else "")
    if gpus and not any(probes[module].error for module in GPU_MODULES):
        yield from check_fast_paths("cudf")
    if gpus and "torch" in probes and probes["torch"].facts.get("gpus"):
        yield from check_fast_paths(*FAST_PATHS)


def check_fast_paths(*paths: str) -> Iterator[Finding]:
    """The trials that a job makes, up to the first that fails."""
    failed = first_failure(*paths)
    for path in paths:
        if path in failed:
            yield Finding("warning", f"trial {path}", failed[path], f"Until that is mended, {WITHOUT[path]}.")
            return
        yield Finding("ok", f"trial {path}", "gives the plain path's result")


def _list_gpus() -> list[str]:
    if not shutil.which("nvidia-smi"):
        return []
    command = ["nvidia-smi", "--query-gpu=name,memory.total", "--format=csv,noheader"]
    return subprocess.run(command, capture_output=True, text=True, timeout=30, check=True).stdout.splitlines()
