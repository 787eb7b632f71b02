"""On a real GPU, everything is checked against the CPU's result. `make test-gpu` runs these."""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from merlin.io import Dataset
from merlin.schema import ColumnSchema, Schema

from tiercel import Recommender
from tiercel.frameworks.torch.exchange import Exchange
from tiercel.frameworks.torch.framework import Torch
from tiercel.frameworks.torch.gpu.search import GpuSearch
from tiercel.frameworks.torch.randomness import host_words
from tiercel.frameworks.torch.step import EagerStep
from tiercel.frameworks.torch.workers import gradient_group
from tiercel.frameworks.workers import Workers
from tiercel.hardware import visible_gpus
from tiercel.loader import TorchLoader, stream
from tiercel.search.exact import ExactSearch

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")]

# Two steps before the graph is captured, replays, a short last batch, and a replay after that.
SIZES = (40, 40, 40, 40, 7, 40)
IN_TORCH = "--set=training.framework=torch"
EXAMPLES = Path(__file__).parents[3] / "docs" / "examples"


def trained(framework, problem, take_steps):
    learner = framework.learner(problem)
    return take_steps(framework, learner, SIZES), [weight.read() for weight in learner.weights]


def assert_alike(found, expected, tolerance):
    np.testing.assert_allclose(found[0], expected[0], rtol=tolerance)
    for ours, theirs in zip(found[1], expected[1], strict=True):
        np.testing.assert_allclose(ours, theirs, atol=tolerance)


@pytest.mark.parametrize(("seed", "step", "first", "count"), [(1, 0, 0, 5), (2**46 + 3, 2**33 + 9, 6, 1001)])
def test_the_gpu_draws_the_hosts_random_words(seed, step, first, count):
    from tiercel.frameworks.torch.gpu.kernels import gpu_words

    found = gpu_words(torch.tensor(step, device="cuda"))(seed, first, count)
    assert found.tolist() == host_words(step)(seed, first, count).tolist()


@pytest.mark.parametrize(
    "keys",
    [
        {"model": "dlrm", "labels": 2, "dropout": 0.2, "embedding_dim": 10},
        {"model": "dlrm", "names": ["genres"], "prior": False},
        {"model": "dcn"},
        {"model": "dcn", "names": ["price"]},
        {"model": "two_tower"},
        {"model": "two_tower", "optimizer": "adam", "learning_rate": 0.001},
        {"model": "joint", "negatives": 0},
        {"model": "sequence", "embedding_dim": 64},
        {"model": "sequence", "names": ["item"], "include_seen": True, "negatives": 99},
    ],
    ids=str,
)
def test_steps_equal_the_cpus(problem_for, take_steps, keys):
    problem = problem_for(**keys)
    on_gpu = Torch(gpu=visible_gpus()[0])
    assert_alike(trained(on_gpu, problem, take_steps), trained(Torch(), problem, take_steps), 2e-4)
    assert on_gpu.fallbacks == {}


@pytest.mark.parametrize("model", ["dlrm", "dcn", "joint", "sequence"])
def test_bfloat16_steps_are_near_the_cpus(problem_for, take_steps, model):
    problem, mixed = problem_for(model), Torch(gpu=visible_gpus()[0], mixed_precision=True)
    found, expected = trained(mixed, problem, take_steps), trained(Torch(), problem, take_steps)
    assert found[0] != expected[0]
    assert_alike(found, expected, 0.05)


@pytest.mark.parametrize("model", ["dlrm", "joint", "sequence"])
def test_gradients_pass_through_nccl_unchanged(problem_for, take_steps, model):
    """One GPU can hold only one rank, so this is the exchange with a group of one."""
    framework, problem = Torch(gpu=visible_gpus()[0]), problem_for(model)
    exchange = Exchange(gradient_group(Workers(), on_gpu=True))
    framework.step = lambda learner, optimizer: EagerStep(learner, optimizer, exchange)
    try:
        assert_alike(trained(framework, problem, take_steps), trained(Torch(), problem, take_steps), 2e-4)
    finally:
        torch.distributed.destroy_process_group()


def test_the_loader_gives_the_hosts_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(stream, "WINDOW_ROWS", 256)
    rows = np.arange(3000)
    lists = pa.array([[row] * (row % 3) for row in rows], pa.list_(pa.int64()))
    pq.write_table(pa.table({"x": rows / 2, "ragged": lists, "padded": lists}), tmp_path / "part.parquet", 700)
    shapes = {"x": None, "ragged": (None, None), "padded": (None, 2)}
    schema = Schema([ColumnSchema(name, dtype=np.int64, dims=dims) for name, dims in shapes.items()])
    dataset = Dataset(str(tmp_path), engine="parquet", schema=schema, cpu=True)
    on_gpu, on_host = (list(TorchLoader(dataset, 64, device=device)) for device in ("cuda", "cpu"))
    assert all(values.is_cuda for features, _ in on_gpu for values in features.values())
    torch.testing.assert_close([each for each, _ in on_gpu], [each for each, _ in on_host], check_device=False)


def test_search_equals_the_cpus_to_the_bit_even_among_equal_items():
    rng = np.random.default_rng(0)
    queries, items = rng.standard_normal((700, 33), np.float32), rng.standard_normal((20_011, 33), np.float32)
    items[100:400] = 3 * queries[0]
    barred = np.arange(700).repeat(30), rng.integers(-1, 20_011, 700 * 30)
    np.testing.assert_array_equal(
        GpuSearch(items).search(queries, 10, barred), ExactSearch(items).search(queries, 10, barred)
    )


def test_the_main_job_scores_as_on_the_cpu(tiercel, trained_job, tmp_path):
    for device in ("gpu", "cpu"):
        tiercel("run", trained_job, "--run-dir", tmp_path / device, "--device", device, IN_TORCH)
    gpu, cpu = (json.loads((tmp_path / device / "metrics.json").read_text()) for device in ("gpu", "cpu"))
    assert (gpu["device"], cpu["device"]) == (torch.cuda.get_device_name(), "cpu")
    assert gpu["fallbacks"] == {}
    for section, name in (("ranking", "auc"), ("retrieval", "ndcg@10")):
        assert gpu[section]["test"][name] == pytest.approx(cpu[section]["test"][name], abs=0.005)
    for device in ("gpu", "cpu"):
        tiercel(
            "recommend", tmp_path / "gpu/bundle", "--k=25", f"--device={device}", f"--output={tmp_path}/{device}.csv"
        )
    assert (tmp_path / "gpu.csv").read_text() == (tmp_path / "cpu.csv").read_text()
    assert len(Recommender.load(tmp_path / "gpu/bundle").recommend(k=25)) == 25 * 400


def test_a_users_module_trains_on_the_gpu(tiercel, trained_job, tmp_path):
    keys = "--set=ranking.model=own_torch_models:ranker", "--set=retrieval.model=own_torch_models:towers"
    tiercel("run", trained_job, "--run-dir", tmp_path, "--device=gpu", IN_TORCH, *keys, cwd=EXAMPLES)
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert metrics["ranking"]["test"]["auc"] > 0.68
    assert metrics["retrieval"]["test"]["baselines"]["popularity"]["verdict"] == "better"


def test_sigterm_takes_a_checkpoint_that_resumes(tiercel, trained_job, tmp_path):
    keys = ["retrieval=null", "ranking.batch_size=1", "ranking.epochs=4", "ranking.patience=4"]
    arguments = [str(trained_job), f"--run-dir={tmp_path}", IN_TORCH, *(f"--set={key}" for key in keys)]
    status = tmp_path / "workers/rank-0.json"
    with subprocess.Popen([sys.executable, "-m", "tiercel", "run", *arguments, "--device=gpu"]) as training:
        while training.poll() is None and not (status.exists() and " steps" in status.read_text()):
            time.sleep(0.02)
        training.send_signal(signal.SIGTERM)
    assert training.returncode == 130
    assert "ranking: resuming at epoch" in tiercel("train", *arguments, "--device=gpu").stderr
    assert json.loads((tmp_path / "metrics.json").read_text())["ranking"]["test"]["auc"] > 0.68
