"""Fixtures that tests all over the tree share."""

import fcntl
import gc
import os
import random
import re
import runpy
import subprocess
import sys
import tarfile
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import httpx
import numpy as np
import pytest

from tiercel.frameworks.tensorflow.devices import use_fast_cpu_kernels
from tiercel.hardware import visible_gpus
from tiercel.sample.demo_files import write_sample
from tiercel.store.run_folder import RunFolder

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# As the command sets them.
os.environ.setdefault("GOMP_SPINCOUNT", "10000")
os.environ.setdefault("DASK_DATAFRAME__CONVERT_STRING", "False")
os.environ.setdefault("HF_HUB_OFFLINE", "1")
gc.set_threshold(100_000)
use_fast_cpu_kernels()
if not visible_gpus():
    os.environ.setdefault("TRITON_INTERPRET", "1")  # Kernels then run in NumPy.
# Importing Merlin's models would start MPI in the test process, and launchers refuse to run inside an MPI process.
sys.modules.setdefault("horovod", None)

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
SEED = int(os.environ.get("TIERCEL_TEST_SEED", 0))


@pytest.fixture(autouse=True)
def seeded():
    """Keras draws a layer's first weights from these, so without this a test would depend on those run before it."""
    random.seed(SEED)
    np.random.seed(SEED)
    if tensorflow := sys.modules.get("tensorflow"):
        tensorflow.keras.utils.set_random_seed(SEED)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(SEED)


@pytest.fixture(autouse=True)
def gpus_stay_visible():
    """A command that runs in the test's process may hide the GPUs, and later tests' processes would inherit that."""
    with pytest.MonkeyPatch.context() as patch:
        listed = os.environ.get("CUDA_VISIBLE_DEVICES")
        patch.setenv("CUDA_VISIBLE_DEVICES", listed or "")  # so that it is put back
        if listed is None:
            del os.environ["CUDA_VISIBLE_DEVICES"]
        yield


@pytest.fixture(scope="session")
def tiercel():
    """Runs the command in a process of its own, and checks its exit status."""

    def run(*arguments, status=0, **options):
        command = [sys.executable, "-m", "tiercel", *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=280, **options)
        assert done.returncode == status, done.stderr
        return done

    return run


@contextmanager
def _serving(bundle, *options, set_up=None):
    program = ["-c", f"{set_up}\nfrom tiercel.cli.main import main; main()"] if set_up else ["-m", "tiercel"]
    command = [sys.executable, *program, "serve", str(bundle), "--port=0", *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            line = server.stderr.readline()
            address = re.search(r"http://127\.0\.0\.1:\d+", line)
            assert address, line
            with httpx.Client(base_url=address[0], timeout=120, trust_env=False) as client:
                client.pid = server.pid
                yield client
        finally:
            server.terminate()
        client.log = server.stderr.read()
        assert "Traceback" not in client.log


@pytest.fixture(scope="session")
def serving():
    """Starts the real command on a free port of loopback, and yields a client for it."""
    return _serving


@pytest.fixture(scope="session")
def made_once(tmp_path_factory):
    """Gives a folder that all of the session's processes share. The first to ask has `make` fill it."""
    own = tmp_path_factory.getbasetemp()
    root = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own

    def made_once(name, make):
        with (root / f"{name}.lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not lock.seek(0, os.SEEK_END):
                make(root / name)
                lock.write("made")
        return root / name

    return made_once


@pytest.fixture(scope="session")
def trained_job(made_once):
    return made_once("sample", partial(write_sample, users=400, items=150, events=8_000)) / "sample.yaml"


@pytest.fixture(scope="session")
def trained(tiercel, trained_job, made_once):
    """The run folder of a small sample with both models. Tests that change it work on a copy."""
    return RunFolder(made_once("trained", partial(tiercel, "run", trained_job, "--run-dir")))


@pytest.fixture
def released(tmp_path):
    """A finished run of 24c1555. Its job file lies beside it."""
    with tarfile.open(Path(__file__).with_name("released") / "24c1555.tar.xz") as archive:
        archive.extractall(tmp_path)
    return RunFolder(tmp_path / "finished")


@pytest.fixture(scope="session")
def sentence_encoder():
    """The name of a model that `make test-all` downloads. No test reaches the hub."""
    pytest.importorskip("sentence_transformers")
    return "sentence-transformers/all-MiniLM-L6-v2"


@pytest.fixture(scope="session")
def postgresql():
    """A real server on loopback, which asks for a password. benchmarks/local_postgresql.py starts it."""
    pytest.importorskip("adbc_driver_postgresql")
    local = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks/local_postgresql.py"))
    if local["programs"]() is None:
        pytest.skip("PostgreSQL is not installed")
    with local["running_server"]() as server:
        yield server


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("the real data sets are not in ../shared/data")
    return SHARED_DATA


def pytest_configure(config):
    """Test processes that run side by side already fill the cores, and idle arithmetic threads spin."""
    if config.getoption("numprocesses", None):
        for name in ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"):
            os.environ.setdefault(name, "1")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The cases that a `ci_runs` mark does not name are exhaustive."""
    for item in items:
        if (mark := item.get_closest_marker("ci_runs")) and item.callspec.id not in mark.args:
            item.add_marker(pytest.mark.exhaustive)
    gc.freeze()  # Both frameworks are imported by now, and each full collection would walk them.


def pytest_ignore_collect(collection_path):
    """An environment may have one framework only. CI has both, and checks that it has."""
    needs = {"test_agreement.py": ["tensorflow", "torch"], "tensorflow": ["tensorflow"], "torch": ["torch"]}
    return True if not all(map(find_spec, needs.get(collection_path.name, ()))) else None
