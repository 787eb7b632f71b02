"""cuDF is tried before a job relies on it. Here pandas stands in for it, and is broken on purpose."""

import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from tiercel.errors import InputError
from tiercel.hardware import Gpu
from tiercel.prepare.executors import choice, gpu
from tiercel.prepare.executors.scheduling import Cluster, Threads

FRAMES = "class DataFrame:\n    from_arrow = staticmethod(lambda table: table.to_pandas(integer_object_nulls=False){})"
CUDFS = {
    "sound": FRAMES.format(""),
    "wrong": FRAMES.format("[::-1].reset_index(drop=True)"),
    "crashing": "import os; os.kill(os.getpid(), 9)",
}
# A driver of CUDA 13, in which each call has a second form.
DRIVER = """
int cuInit(int flags) { return 0; }
int cuCtxGetDevice(int *device) { *device = 7; return 0; }
int cuCtxGetDevice_v2(int *device, void *context) { __builtin_trap(); }
int cuCtxSynchronize() { return 0; }
int cuCtxSynchronize_v2(void *context) { __builtin_trap(); }
"""
OLD_NUMBA = """
import ctypes
from numba.cuda.cudadrv.driver import driver
from tiercel.prepare.executors.old_numba import dask_setup
dask_setup(None)
device = ctypes.c_int()
driver.lib.cuCtxGetDevice_v2(ctypes.byref(device)), driver.lib.cuCtxSynchronize_v2()
print(device.value)"""


@pytest.fixture
def with_cudf(tmp_path, monkeypatch):
    """The trial's process finds this cuDF, and this one only believes that there is one."""

    def install(kind):
        (tmp_path / "cudf.py").write_text(CUDFS[kind])
        (tmp_path / "dask_cudf.py").touch()
        monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")

    monkeypatch.setattr(choice, "gpu_problem", lambda: None)
    return install


def chosen(device="auto"):
    return choice.on_best_device(device, lambda on_gpu, fallbacks: (on_gpu, fallbacks), on_cluster=False)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "reason"), [("sound", None), ("wrong", "otherwise than the CPU does"), ("crashing", "Killed")]
)
def test_cudf_is_used_only_if_it_passes_its_trial(with_cudf, capsys, kind, reason):
    with_cudf(kind)
    on_gpu, fallbacks = chosen()
    assert (on_gpu, list(fallbacks)) == ((False, ["cudf"]) if reason else (True, [])), fallbacks
    assert not reason or (reason in fallbacks["cudf"] and capsys.readouterr().err.count("\n") == 1)


def test_a_failure_on_the_job_itself_is_made_good_on_the_cpu(with_cudf, shop, run_job, monkeypatch):
    def no_room(rows):
        raise MemoryError("std::bad_alloc: out_of_memory")

    monkeypatch.setattr(choice, "first_failure", lambda path: {})
    monkeypatch.setattr(gpu, "fit", no_room)
    manifest = run_job(shop, device="auto").manifest()
    assert manifest["read"] == 900
    assert manifest["fallbacks"] == {"cudf": "It failed on this job: MemoryError: std::bad_alloc: out_of_memory"}
    with pytest.raises(InputError, match=r"--device gpu cannot preprocess here.*bad_alloc"):
        run_job(shop, "refused", device="gpu")


def test_numba_calls_the_first_forms_of_what_cuda_13_changed(tmp_path, monkeypatch):
    subprocess.run(["gcc", "-shared", "-xc", "-", "-o", tmp_path / "libcuda.so"], input=DRIVER.encode(), check=True)
    monkeypatch.setenv("NUMBA_CUDA_DRIVER", str(tmp_path / "libcuda.so"))
    assert subprocess.check_output([sys.executable, "-c", OLD_NUMBA], text=True) == "7\n"


def test_several_gpus_get_a_cluster_for_the_fit_alone(monkeypatch):
    from distributed import LocalCluster

    @contextmanager
    def on_cpus(**keys):
        with LocalCluster(n_workers=2, threads_per_worker=1, processes=False, protocol="tcp", **keys) as cluster:
            yield cluster

    monkeypatch.setitem(sys.modules, "dask_cuda", SimpleNamespace(LocalCUDACluster=on_cpus))
    monkeypatch.setitem(sys.modules, "dask_cudf", SimpleNamespace())
    monkeypatch.setattr(gpu, "visible_gpus", lambda: [Gpu("0"), Gpu("1")])
    monkeypatch.setattr(gpu, "fit_stock", lambda rows, workers, *more: (workers, len(workers.client.nthreads())))
    workers, count = gpu.fit(SimpleNamespace(index=SimpleNamespace(scheduler=Threads())))
    assert (type(workers), count, workers.client.status) == (Cluster, 2, "closed")
