"""Starting TensorFlow with a GPU listed. This finds faults of start-up, and none of kernels."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tiercel.frameworks.tensorflow.devices import gpu_caveat
from tiercel.hardware import Gpu

LISTED_GPU = Path(__file__).with_name("listed_gpu.py")


@pytest.fixture
def with_gpu(trained, trained_job, tmp_path):
    def run(capability, *arguments):
        command = [sys.executable, LISTED_GPU, str(capability), *arguments, trained_job, "--run-dir", tmp_path]
        return subprocess.run(command, capture_output=True, text=True, timeout=280)

    return run


@pytest.mark.slow
def test_the_main_job_runs_on_a_hopper_gpu_and_says_that_it_will_compile(with_gpu, trained, tmp_path):
    keys = "training.mixed_precision=true", "retrieval.epochs=1", "retrieval.signals.sequence=false"
    done = with_gpu(9, "run", "--device=gpu", *(f"--set={key}" for key in keys))
    assert done.returncode == 0, done.stderr
    assert "has no kernels for the Listed GPU" in done.stderr
    assert "FRAMEWORK=torch" in done.stderr
    found, expected = (json.loads((run / "metrics.json").read_text()) for run in (tmp_path, trained.root))
    assert (found["framework"], found["device"]) == ("tensorflow", "Listed GPU")
    assert found["ranking"]["test"]["auc"] == pytest.approx(expected["ranking"]["test"]["auc"], abs=0.005)
    assert json.loads((tmp_path / "workers/rank-0.json").read_text())["limit"] >= 300


@pytest.mark.slow
@pytest.mark.parametrize(
    ("capability", "key", "message"),
    [
        (10, "seed=0", "kernels cannot run on the Listed GPU. Use PyTorch"),
        # 654 codes of this width take 0.37 GiB, so two copies would fit in the GPU's 1 GiB and three do not.
        (8, "retrieval.embedding_dim=170000", "on the GPU, and 1.0 GiB is free"),
    ],
)
def test_what_a_gpu_cannot_do_is_refused(with_gpu, trained, tmp_path, capability, key, message):
    shutil.copytree(trained.processed, tmp_path / "processed")
    done = with_gpu(capability, "train", "--device=gpu", f"--set={key}", "--set=retrieval.batch_size=1")
    assert done.returncode == 2, done.stderr
    assert message in done.stderr


@pytest.mark.parametrize(
    ("newest", "capability", "caveat"),
    [
        ("compute_80", (8, 9), None),
        ("compute_80", (9, 0), "has no kernels"),
        ("compute_90", (9, 0), None),  # NVIDIA's build
        ("compute_90", (12, 0), "cannot run"),
    ],
)
def test_the_build_says_which_gpus_it_has_kernels_for(newest, capability, caveat):
    found = gpu_caveat(Gpu("0", capability=capability), ["sm_70", "sm_75", newest])
    assert caveat in found if caveat else found is None


def test_cuda_libraries_among_pythons_packages_are_loaded_so_that_their_names_are_found(tmp_path):
    library = tmp_path / "nvidia/cudnn/lib/libcudnn.so.8"
    library.parent.mkdir(parents=True)
    compiler = ["gcc", "-shared", "-xc", "-", "-Wl,-soname,libcudnn.so.8", "-o", library]
    subprocess.run(compiler, input=b"int answer() { return 42; }", check=True)
    script = """
import ctypes
from tiercel.frameworks.tensorflow.devices import load_cuda_libraries
load_cuda_libraries()
print(ctypes.CDLL("libcudnn.so.8").answer())"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "42\n"
