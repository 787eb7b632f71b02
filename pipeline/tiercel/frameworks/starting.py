"""Chooses the framework, gives a worker its GPU or its share of the cores, and then imports the framework."""

import importlib
import os
import socket
import sys
import warnings
from collections.abc import Callable, MutableMapping, Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING

from tiercel.errors import InputError
from tiercel.frameworks.torch import devices as torch_devices
from tiercel.frameworks.workers import Workers
from tiercel.hardware import Gpu, hide_gpus, hide_gpus_from_merlin, usable_cores, visible_gpus
from tiercel.progress import say
from tiercel.trials import PATIENCE_SECONDS, first_failure, give_up

if TYPE_CHECKING:
    import numpy as np

    from tiercel.frameworks.interface import Framework
    from tiercel.search.exact import ExactSearch

NO_GPU = "--device gpu was asked for, but no GPU is visible. See `tiercel doctor`, or use --device cpu."
_PACKAGES = {"tensorflow": ["tensorflow"], "torch": ["torch", "onnx", "onnxscript", "onnxruntime", "tensorboard"]}
_REMEDIES = {
    "tensorflow": "It needs Python 3.10 or 3.11: run `make setup`, or set `training.framework: torch`.",
    "torch": "Run `make train FRAMEWORK=torch`, or see docs/install.md.",
}
_THREAD_VARIABLES = "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS", "OMP_NUM_THREADS"


def choose_framework(wanted: str | None, launcher: str | None = None) -> str:
    """The job's `training.framework` or its default. `launcher` is the framework that the launcher works with."""
    name = wanted or launcher or ("torch" if find_spec("torch") and not find_spec("tensorflow") else "tensorflow")
    if launcher not in (None, name):
        command = "torchrun --nproc-per-node N -m tiercel" if name == "torch" else "horovodrun -np N tiercel"
        raise InputError(f"This launcher cannot start `training.framework: {name}`. Use `{command} train JOB`.")
    if missing := [package for package in _PACKAGES[name] if not find_spec(package)]:
        raise InputError(f"Training in {name} needs {', '.join(missing)}, which this Python lacks. {_REMEDIES[name]}")
    return name


def claim_gpu(
    environment: MutableMapping[str, str], device: str, workers: Workers, gpus: Sequence[Gpu], cores: int
) -> Gpu | None:
    """Leave one of the visible `gpus` in the environment, or none and a share of the cores."""
    if device == "gpu" and not gpus:
        raise InputError(NO_GPU)
    if device == "cpu" or not gpus:
        environment["CUDA_VISIBLE_DEVICES"] = ""
        for name in _THREAD_VARIABLES if workers.local_size > 1 else ():
            environment.setdefault(name, str(max(1, cores // workers.local_size)))
        return None
    # A launcher may have left each rank a single GPU of its own. `check_gpus` finds out once the ranks can talk.
    if 1 < len(gpus) < workers.local_size:
        raise _too_few_gpus(workers.local_size, len(gpus))
    gpu = gpus[workers.local_rank % len(gpus)]
    environment["CUDA_VISIBLE_DEVICES"] = gpu.handle
    environment.setdefault("CUDA_DEVICE_ORDER", "PCI_BUS_ID")  # CUDA then numbers GPUs as the driver does.
    return gpu


def check_gpus(workers: Workers, gpu: Gpu | None) -> None:
    """Every worker has a GPU of its own, or none has one."""
    claims = workers.gather((socket.gethostname(), gpu.uuid or gpu.handle) if gpu else None)
    if None in claims and any(claims):
        raise InputError(
            f"Rank {claims.index(None)} cannot use a GPU, while other ranks can. Run `tiercel doctor` on its machine, "
            "or use --device cpu."
        )
    if gpu and len(set(claims)) < len(claims):
        raise _too_few_gpus(len(claims), len(set(claims)))


def start_framework(
    name: str, device: str, workers: Workers, mixed_precision: bool, allow_seconds: Callable[[float], None]
) -> "Framework":
    """For a process that only trains. `allow_seconds` tells the watchdog of a start that is known to be slow."""
    _leave_merlin_only(name)
    gpu = claim_gpu(os.environ, device, workers, visible_gpus(), usable_cores())
    devices = importlib.import_module(f"tiercel.frameworks.{name}.devices")
    failed = {}
    # The trials come first, since a GPU in exclusive mode admits one process at a time.
    if gpu and workers.size == 1 and devices.FAST_PATHS:
        allow_seconds(2 * PATIENCE_SECONDS)  # A trial that hangs has to be given up before the job is.
        failed = first_failure(*devices.FAST_PATHS)
    if problem := devices.start(gpu, allow_seconds):
        if device == "gpu":
            raise InputError(f"{problem} Or use --device cpu.")
        gpu, failed = None, {"gpu": problem}
    hide_gpus_from_merlin()
    workers.connect()
    check_gpus(workers, gpu)
    framework = framework_class(name)(workers, gpu, mixed_precision)
    for path, reason in failed.items():
        give_up(framework.fallbacks, path, reason)
    if mixed_precision and gpu is None:
        say("warning: `mixed_precision` needs a GPU, so training runs in float32.")
    return framework


def try_torch_step(path: str) -> None:
    """The trial of one of PyTorch's fast paths, in a process of its own."""
    importlib.import_module("triton")  # Without it, the rest need not be imported.
    _leave_merlin_only("torch")
    hide_gpus_from_merlin()
    from tiercel.frameworks.torch.gpu.trial import try_step

    try_step(path)


def framework_class(name: str) -> "type[Framework]":
    """Imports the framework, and Merlin with it."""
    return importlib.import_module(f"tiercel.frameworks.{name}.framework").FRAMEWORK


def search_on(device: str) -> "Callable[[np.ndarray], ExactSearch] | None":
    """What searches a catalogue on a GPU, for a command that does not train. None stands for the CPU."""
    gpus = [] if device == "cpu" else visible_gpus()
    problem = NO_GPU if not gpus else None if find_spec("torch") else f"A GPU needs PyTorch. {_REMEDIES['torch']}"
    if not (problem := problem or torch_devices.start(gpus[0], lambda seconds: None)):
        from tiercel.frameworks.torch.gpu.search import GpuSearch

        return GpuSearch
    if device == "gpu":
        raise InputError(problem)
    hide_gpus()
    return None


def _leave_merlin_only(name: str) -> None:
    """Merlin imports every framework that it finds, which takes seconds. It fails on Transformers 5."""
    for other in {*_PACKAGES, "transformers"} - {name}:
        sys.modules.setdefault(other, None)  # type: ignore[arg-type]
    for noise in (".* dtype mappings did not load", "Initializing an NVTabular Dataset in CPU", "Converting sparse"):
        warnings.filterwarnings("ignore", noise)
    warnings.filterwarnings("ignore", module="merlin|keras|horovod|dask")


def _too_few_gpus(workers: int, gpus: int) -> InputError:
    return InputError(f"{workers} workers would share {gpus} GPU(s). Start one worker a GPU, or use --device cpu.")
