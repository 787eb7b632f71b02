import os
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch

SIMULATION = Path(__file__).with_name("simulated_gpu")


@pytest.fixture
def needs_triton():
    pytest.importorskip("triton", reason="Triton comes with PyTorch's GPU build")
    if torch.cuda.is_available():
        pytest.skip("with a GPU, the kernels are compiled for it")


@pytest.fixture
def simulated_gpu(monkeypatch):
    """In this process. The modules that it changes are in simulated_gpu/simulation.py."""
    monkeypatch.syspath_prepend(SIMULATION)
    simulation = import_module("simulation")
    names = simulation.MODULES + (simulation.WITH_TRITON if find_spec("triton") else [])
    for module in list(map(import_module, names)):
        simulation.simulate(module, monkeypatch.setattr)
    return import_module("tiercel.hardware").visible_gpus()[0]


@pytest.fixture
def with_simulated_gpu():
    """The environment for a command."""
    return {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, [str(SIMULATION), os.environ.get("PYTHONPATH")]))}
