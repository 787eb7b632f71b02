"""As much of the GPU's code as a CPU can check. test_gpu.py does the rest on a GPU."""

import gc
import json
import os
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode

from tiercel.frameworks.torch.framework import LEARNERS, Torch
from tiercel.frameworks.torch.gpu import search
from tiercel.frameworks.torch.gpu.trial import try_step
from tiercel.frameworks.torch.layers.heads import Heads
from tiercel.frameworks.torch.randomness import RandomSource
from tiercel.search.exact import ExactSearch

MODELS = ["dlrm", "dcn", "two_tower", "joint", "sequence"]
# Two steps before the graph is captured, replays, a short last batch, and a replay after that.
SIZES = (40, 40, 40, 40, 7, 40)
with_triton = pytest.mark.usefixtures("needs_triton")


def learner_on(device, problem, mixed_precision=False):
    torch.manual_seed(problem.seed)
    return LEARNERS[type(problem)](problem, torch.device(device), mixed_precision)


def assert_trains_as_the_cpu_does(framework, learner, take_steps, tolerance, sizes=SIZES):
    expected = Torch().learner(learner.problem)
    losses = take_steps(framework, learner, sizes)
    np.testing.assert_allclose(losses, take_steps(Torch(), expected, sizes), rtol=tolerance)
    for ours, theirs in zip(learner.weights, expected.weights, strict=True):
        np.testing.assert_allclose(ours.read(), theirs.read(), atol=tolerance)


@pytest.mark.parametrize("model", MODELS)
def test_bfloat16_steps_stay_near_float32s(problem_for, take_steps, model):
    assert_trains_as_the_cpu_does(Torch(), learner_on("cpu", problem_for(model), True), take_steps, 0.05, (40, 40, 7))


@with_triton
def test_every_kernel_compiles_for_ampere_and_hopper(tmp_path):
    environment = {**os.environ, "TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    script = Path(__file__).with_name("compile_kernels.py")
    compiled = subprocess.check_output([sys.executable, script], env=environment, text=True).splitlines()
    source = Path(import_module("tiercel.frameworks.torch.gpu.kernels").__file__).read_text()
    assert set(compiled) == {
        f"{name} sm_{n}" for name in re.findall(r"@triton.jit\(.*\ndef (\w+)", source) for n in (80, 90)
    }


@pytest.mark.skipif(torch.version.cuda is None, reason="needs PyTorch's GPU build")
@pytest.mark.parametrize("model", MODELS)
def test_the_loss_stays_on_the_gpu_and_in_float32_under_cudas_autocast(problem_for, rows, monkeypatch, model):
    """Fake tensors have no values, and refuse to mix devices."""
    learner, batch, mode = learner_on("cpu", problem_for(model)), rows(40), FakeTensorMode()

    def on_cuda(tensor):
        with mode:
            return torch.empty(tensor.shape, dtype=tensor.dtype, device="cuda")

    def moved(holder):
        for name, value in holder.items():
            holder[name] = on_cuda(value) if isinstance(value, torch.Tensor) else value

    for module in learner.model.modules():
        moved(module._parameters), moved(module._buffers)
    moved(vars(learner)), moved(getattr(learner, "_catalogue", {}))
    batch = {name: on_cuda(torch.tensor(values)) for name, values in batch.items()}
    random = RandomSource(0, lambda seed, first, count: torch.empty(count, dtype=torch.int32, device="cuda"))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda: True)
    learner.model.train()
    with mode, torch.no_grad(), torch.autocast("cuda", torch.bfloat16):
        loss = learner.loss(batch, random, None)
    assert (loss.device.type, loss.dtype) == ("cuda", torch.float32)
    assert {use.leaves[0].dtype for use in learner.table.take_uses()} == {torch.bfloat16}


@with_triton
@pytest.mark.parametrize("model", MODELS)
def test_the_replayed_step_gives_the_plain_steps_weights(problem_for, take_steps, simulated_gpu, model):
    framework, graph = Torch(gpu=simulated_gpu), import_module("recorded_graph").RecordedGraph
    before = graph.replays
    assert_trains_as_the_cpu_does(framework, framework.learner(problem_for(model, embedding_dim=10)), take_steps, 1e-4)
    assert (graph.replays - before, framework.fallbacks) == (3, {})


@with_triton
def test_a_capture_that_fails_halfway_changes_nothing(problem_for, take_steps, simulated_gpu, monkeypatch, capsys):
    collecting, forward = [], Heads.forward

    def reads_a_value(self, wide, units):
        collecting.append(gc.isenabled())
        units.sum().item()
        return forward(self, wide, units)

    framework = Torch(gpu=simulated_gpu)
    learner = framework.learner(problem_for("dlrm"))
    monkeypatch.setattr(Heads, "forward", reads_a_value)
    assert_trains_as_the_cpu_does(framework, learner, take_steps, 1e-4)
    assert "not permitted when a stream is capturing" in framework.fallbacks["cuda_graph"]
    assert capsys.readouterr().err.count("without a CUDA graph") == 1
    assert collecting.count(False) == 1 and gc.isenabled()


@with_triton
def test_the_trial_finds_a_kernel_that_is_wrong(simulated_gpu, monkeypatch):
    monkeypatch.setattr(import_module("tiercel.frameworks.torch.gpu.kernels"), "EPSILON", 0.1)
    with pytest.raises(ValueError, match="gives dlrm another"):
        try_step("triton")


@with_triton
def test_the_trial_finds_a_graph_that_replays_an_old_batch(simulated_gpu, monkeypatch):
    replay = import_module("tiercel.frameworks.torch.gpu.replay")
    monkeypatch.setattr(replay.torch, "_foreach_copy_", lambda *tensors: None)
    with pytest.raises(ValueError, match="gives dlrm another"):
        try_step("cuda_graph")


def test_without_the_kernels_the_gpu_takes_plain_steps(problem_for, take_steps, simulated_gpu, monkeypatch):
    monkeypatch.setitem(sys.modules, "tiercel.frameworks.torch.gpu.replay", None)
    framework = Torch(gpu=simulated_gpu)
    framework.fallbacks["triton"] = "no Python.h"
    assert_trains_as_the_cpu_does(framework, framework.learner(problem_for("joint")), take_steps, 1e-4)


@pytest.mark.parametrize("has_room", [True, False])
def test_search_equals_the_cpus_to_the_bit(simulated_gpu, monkeypatch, has_room):
    def no_room(*arguments):
        raise torch.OutOfMemoryError("CUDA out of memory")

    rng, framework = np.random.default_rng(0), Torch(gpu=simulated_gpu)
    queries, items = rng.standard_normal((70, 9), np.float32), rng.standard_normal((2_011, 9), np.float32)
    items[100:400] = 3 * queries[0]
    barred = np.arange(70).repeat(30), rng.integers(-1, 2_011, 70 * 30)
    monkeypatch.setattr(search, "LEAST_SCORES", 0)
    monkeypatch.setattr(search, "_top", search._top if has_room else no_room)
    found = framework.search(items).search(queries, 10, barred)
    np.testing.assert_array_equal(found, ExactSearch(items).search(queries, 10, barred))
    assert list(framework.fallbacks) == ([] if has_room else ["gpu_search"])


@with_triton
@pytest.mark.slow
def test_a_job_gives_the_cpus_figures_on_the_gpus_path_and_after_its_trial_crashes(
    tiercel, trained_job, tmp_path, with_simulated_gpu
):
    def metrics_of(name, device, environment):
        keys = "training.framework=torch", "retrieval=null", "ranking.epochs=2", "ranking.batch_size=256"
        options = f"--run-dir={tmp_path / name}", f"--device={device}", *(f"--set={key}" for key in keys)
        said = tiercel("run", trained_job, *options, env=environment).stderr
        return json.loads((tmp_path / name / "metrics.json").read_text()) | {"said": said}

    cpu, gpu = metrics_of("cpu", "cpu", None), metrics_of("gpu", "auto", with_simulated_gpu)
    crashed = metrics_of("crashed", "gpu", with_simulated_gpu | {"SIMULATED_FAULT": "crash"})
    assert (gpu["device"], gpu["fallbacks"]) == ("Simulated GPU", {})
    assert crashed["fallbacks"] == {"cuda_graph": "Its trial failed: it ended the process: Killed"}
    assert crashed["said"].count("without a CUDA graph") == 1
    for found in (gpu, crashed):
        losses = [[epoch["loss"] for epoch in each["ranking"]["epochs"]] for each in (found, cpu)]
        np.testing.assert_allclose(*losses, rtol=1e-4)
        assert found["ranking"]["test"]["auc"] == pytest.approx(cpu["ranking"]["test"]["auc"], abs=0.005)
