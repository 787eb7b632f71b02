import os
import signal
import sys
import time

import pytest

SCRIPT = """
import ctypes, pathlib, sys, time
from tiercel.train.watchdog.heartbeat import watched

def stuck_holding_the_interpreter():
    ctypes.PyDLL(None).system(b"sleep 60")

def slow_but_moving():
    for _ in range(12):
        time.sleep(0.3)
        heartbeat.beat()

def waiting():
    time.sleep(3.5)

folder, rank, size, behaviour = sys.argv[1:]
with watched(int(rank), int(size), 1.5) as heartbeat:
    heartbeat.join(pathlib.Path(folder))
    heartbeat.enter("loading")
    print("started", flush=True)
    globals()[behaviour]()
"""


@pytest.fixture
def worker(start, tmp_path):
    return lambda behaviour, rank=0, size=1: start(sys.executable, "-c", SCRIPT, tmp_path, rank, size, behaviour)


def test_a_stall_is_reported_with_its_phase_and_stack_and_ends_the_process(worker):
    stuck = worker("stuck_holding_the_interpreter")
    assert stuck.finish(30) == -signal.SIGKILL
    assert "no progress for 1.5 s" in stuck.output
    assert "): loading" in stuck.output
    assert "in stuck_holding_the_interpreter" in stuck.output


def test_a_rank_may_wait_while_another_is_slow_but_moving(worker):
    for rank in [worker("slow_but_moving", 0, 2), worker("waiting", 1, 2)]:
        assert rank.succeeds() == "started\n"


@pytest.mark.slow
def test_a_job_suspended_as_a_whole_carries_on(worker):
    job = worker("slow_but_moving")
    job.until(lambda: job.output)
    os.killpg(job.process.pid, signal.SIGSTOP)
    time.sleep(2.5)
    os.killpg(job.process.pid, signal.SIGCONT)
    assert job.succeeds() == "started\n"
