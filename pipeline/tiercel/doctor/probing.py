"""Import modules in a child process, where one that crashes or hangs cannot take the doctor with it."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any

from tiercel.frameworks.tensorflow.devices import load_cuda_libraries

PATIENCE_SECONDS = 180.0


@dataclass(frozen=True)
class Probe:
    """What importing one module showed."""

    version: str = ""
    error: str = ""
    installed: bool = True
    facts: dict[str, Any] = field(default_factory=dict)


def probe_modules(modules: Sequence[str], patience: float = PATIENCE_SECONDS) -> dict[str, Probe]:
    """Import each in turn. After a crash or a hang, a new process takes the rest."""
    probes: list[Probe] = []
    while remaining := modules[len(probes) :]:
        with tempfile.TemporaryDirectory() as scratch:
            answers = Path(scratch, "answers.jsonl")
            answers.touch()
            ending = _run_child(remaining, answers, patience)
            probes += [Probe(**json.loads(line)) for line in answers.read_text().splitlines()]
        if len(probes) < len(modules):
            probes.append(Probe(error=ending))
    return dict(zip(modules, probes, strict=True))


def _run_child(modules: Sequence[str], answers: Path, patience: float) -> str:
    """Returns how the child ended, which explains the first module that it left unanswered."""
    # Growth keeps TensorFlow from claiming the whole of a GPU that a running job is using.
    environment = {**os.environ, "TF_FORCE_GPU_ALLOW_GROWTH": "true"}
    command, quiet = [sys.executable, __file__, str(answers), *modules], subprocess.DEVNULL
    try:
        child = subprocess.run(command, env=environment, stdin=quiet, stdout=quiet, stderr=quiet, timeout=patience)
    except subprocess.TimeoutExpired:
        return f"the import did not finish in {patience:g} s"
    code = child.returncode
    return f"the import ended the process: {signal.strsignal(-code) if code < 0 else f'status {code}'}"


def _probe(name: str) -> Probe:
    try:
        if name == "tensorflow":
            load_cuda_libraries()
        module = import_module(name)
        owner = module if hasattr(module, "__version__") else import_module(name.rpartition(".")[0] or name)
        return Probe(str(getattr(owner, "__version__", "")), facts=_facts(name, module))
    except Exception as error:
        missing = isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}.")
        first_line = str(error).strip().partition("\n")[0]
        return Probe(error=f"{type(error).__name__}: {first_line}", installed=not missing)


def _facts(name: str, module: Any) -> dict[str, Any]:
    if name == "tensorflow":
        return {"gpus": len(module.config.list_physical_devices("GPU"))}
    if name == "torch":
        return {"gpus": module.cuda.device_count() if module.cuda.is_available() else 0}
    if name == "horovod.tensorflow":
        built = {"Gloo": module.gloo_built(), "MPI": module.mpi_built(), "NCCL": module.nccl_built()}
        return {"built_with": [part for part, present in built.items() if present]}
    return {}


def _answer(answers: Path, modules: Sequence[str]) -> None:
    with answers.open("a") as file:
        for name in modules:
            # Merlin starts Horovod if it finds it. A job in one process hides it, and so is not hurt by a broken one.
            if name == "merlin.models.tf":
                sys.modules["horovod"] = None  # type: ignore[assignment]
            elif name == "horovod.tensorflow":
                sys.modules.pop("horovod", None)
            print(json.dumps(asdict(_probe(name))), file=file, flush=True)


if __name__ == "__main__":
    _answer(Path(sys.argv[1]), sys.argv[2:])
