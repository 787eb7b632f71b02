"""Import modules in a child process, where one that crashes or hangs cannot take the doctor with it."""

import os
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from importlib import import_module
from typing import Any

from tiercel.frameworks.tensorflow.devices import built_for, load_cuda_libraries
from tiercel.trials import in_child, one_line


@dataclass(frozen=True)
class Probe:
    """What importing one module showed."""

    version: str = ""
    error: str = ""
    installed: bool = True
    facts: dict[str, Any] = field(default_factory=dict)


def probe_modules(modules: Sequence[str], patience: float | None = None) -> dict[str, Probe]:
    """Import each in turn."""
    outcomes = in_child([(f"{__name__}:_probe", name) for name in modules], patience)
    probes = (Probe(error=error) if error else Probe(**value) for value, error in outcomes)
    return dict(zip(modules, probes, strict=True))


def _probe(name: str) -> dict[str, Any]:
    # Merlin starts Horovod if it finds it. A job in one process hides it, and so is not hurt by a broken one.
    if name == "merlin.models.tf":
        sys.modules["horovod"] = None  # type: ignore[assignment]
    elif name == "horovod.tensorflow":
        sys.modules.pop("horovod", None)
    elif name == "tensorflow":
        os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] = "true"  # A running job may be using the GPU.
        load_cuda_libraries()
    try:
        module = import_module(name)
        owner = module if hasattr(module, "__version__") else import_module(name.rpartition(".")[0] or name)
        return asdict(Probe(str(getattr(owner, "__version__", "")), facts=_facts(name, module)))
    except Exception as error:
        missing = isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}.")
        return asdict(Probe(error=one_line(error), installed=not missing))


def _facts(name: str, module: Any) -> dict[str, Any]:
    if name == "tensorflow":
        return {"gpus": len(module.config.list_physical_devices("GPU")), "built_for": built_for()}
    if name == "torch":
        return {"gpus": module.cuda.device_count() if module.cuda.is_available() else 0}
    if name == "horovod.tensorflow":
        built = {"Gloo": module.gloo_built(), "MPI": module.mpi_built(), "NCCL": module.nccl_built()}
        return {"built_with": [part for part, present in built.items() if present]}
    return {}
