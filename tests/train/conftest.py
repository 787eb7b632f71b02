import importlib.machinery
import importlib.util
import itertools
import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest

from tiercel.cli.options import open_job
from tiercel.frameworks.starting import framework_class
from tiercel.models.registry import look_also_in
from tiercel.prepare.preprocessing import preprocess
from tiercel.sample.demo_files import write_sample
from tiercel.train.launch.worker_process import begin
from tiercel.train.watchdog.heartbeat import Heartbeat

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"
MPI = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1", "OMPI_MCA_rmaps_base_oversubscribe": "1"}
MPI |= {"OMPI_MCA_oob_tcp_if_include": "lo", "OMPI_MCA_btl_tcp_if_include": "lo"}


class Run:
    """A job with overrides, and its run folder."""

    def __init__(self, job_file, root, overrides):
        self.job_file, self.overrides = job_file, list(overrides)
        self.job, self.folder = open_job(job_file, root, self.overrides)
        if not importlib.util.find_spec(self.framework):
            pytest.skip(f"{self.framework} is not installed: make setup-all")
        self.arguments = [job_file, "--run-dir", root, *(f"--set={override}" for override in overrides)]

    def but(self, *overrides, root=None):
        if root and not root.exists():
            shutil.copytree(self.folder.processed, root / "processed")
        return Run(self.job_file, root or self.folder.root, [*self.overrides, *overrides])

    def preprocessed(self):
        with self.folder.lock():
            preprocess(self.job, self.folder)
        return self

    def trained_here(self):
        from tiercel.train.stage import train

        look_also_in([str(EXAMPLES)])
        name = self.framework
        train(self.job, self.folder, begin(self.job, self.folder, 1, name), framework_class(name)(), Heartbeat())
        return self

    @property
    def framework(self):
        return self.job.training.framework or "tensorflow"

    @property
    def metrics(self):
        return json.loads(self.folder.metrics.read_text())

    def weights(self, section):
        with np.load(self.folder.bundle / "weights" / f"{section}.npz") as arrays:
            return [arrays[name] for name in arrays.files]

    def checkpoints(self, name):
        return sorted((self.folder.checkpoints / name).glob("[0-9]*"))

    def pid_of(self, rank):
        return json.loads((self.folder.root / "workers" / f"rank-{rank}.json").read_text())["pid"]


class Started:
    """A command in the background. It remembers the processes that it made, so that a test can look for leftovers."""

    def __init__(self, command, log, **options):
        self._log, self._family = log, set()
        environment = {**os.environ, **MPI, "GLOO_SOCKET_IFNAME": "lo"}
        with log.open("w") as output:
            self.process = subprocess.Popen(
                list(map(str, command)),
                stdout=output,
                stderr=output,
                env=environment,
                start_new_session=True,
                **options,
            )

    @property
    def output(self):
        return self._log.read_text()

    def until(self, condition, seconds=240):
        deadline, polls = time.monotonic() + seconds, itertools.count()
        while not condition():
            assert time.monotonic() < deadline, self.output
            assert self.process.poll() is None or condition(), self.output
            if next(polls) % 10 == 0:  # Listing every process takes a tenth of a core otherwise.
                self._look()
            time.sleep(0.05)

    def finish(self, seconds=240):
        self.until(lambda: self.process.poll() is not None, seconds)
        return self.process.returncode

    def succeeds(self):
        assert self.finish() == 0, self.output
        return self.output

    def leftovers(self):
        def living():
            found = []
            for process in self._family:
                with suppress(psutil.NoSuchProcess):
                    found += [process] if process.is_running() and process.status() != psutil.STATUS_ZOMBIE else []
            return found

        deadline = time.monotonic() + 10
        while living() and time.monotonic() < deadline:
            time.sleep(0.1)
        return living()

    def end(self):
        self._look()
        self.process.kill()
        self.process.wait()
        for process in self._family:
            with suppress(psutil.NoSuchProcess):
                process.kill()

    def _look(self):
        if self.process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                self._family.update(psutil.Process(self.process.pid).children(recursive=True))


@pytest.fixture(scope="session")
def run_of(tmp_path_factory):
    return lambda job_file, *overrides: Run(job_file, tmp_path_factory.mktemp("run"), overrides)


@pytest.fixture(scope="session")
def small_job(tmp_path_factory):
    return write_sample(tmp_path_factory.mktemp("small"), users=400, items=150, events=8_000)


@pytest.fixture(scope="session")
def both_data(run_of, small_job):
    return run_of(small_job).preprocessed()


@pytest.fixture(scope="session")
def ranking_data(run_of, small_job):
    return run_of(small_job, "retrieval=null").preprocessed()


@pytest.fixture
def ranking(ranking_data, tmp_path):
    """The small sample with only a ranker, preprocessed, in a folder of this test's own."""
    return ranking_data.but(root=tmp_path / "run")


@pytest.fixture
def start(tmp_path):
    started = []

    def start(*command, **options):
        started.append(Started(command, tmp_path / f"output-{len(started)}.log", **options))
        return started[-1]

    yield start
    for command in started:
        command.end()


@pytest.fixture
def train(start):
    """Starts `tiercel train`, after a launcher's command if one is given."""

    def train(run, *more, launcher=(), **options):
        return start(
            *launcher, sys.executable, "-m", "tiercel", "train", *run.arguments, *more, cwd=EXAMPLES, **options
        )

    return train


@pytest.fixture(params=["tensorflow", "torch"])
def framework(request):
    """As an override of the job."""
    return f"training.framework={request.param}"


@pytest.fixture(scope="session")
def ranks():
    """The command that starts so many ranks of a run's framework."""

    def command(run, count, controller="gloo"):
        if run.framework == "tensorflow":
            return horovod_command(count, controller)
        meeting = "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"
        return [sys.executable, "-m", "torch.distributed.run", *meeting, f"--nproc-per-node={count}", "--no-python"]

    return command


def horovod_command(count, controller):
    if importlib.machinery.PathFinder.find_spec("horovod") is None:
        pytest.skip("Horovod is not installed: make setup-horovod")
    launcher = Path(sys.executable).with_name("horovodrun")
    return [launcher, "-np", count, f"--{controller}", "--disable-cache", "--network-interfaces", "lo"]
