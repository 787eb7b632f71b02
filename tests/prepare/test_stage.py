"""Skipping, failing and being killed."""

import os
import resource
import signal
import subprocess
import sys

import pytest

from tiercel.errors import InputError

KILLED_AFTER_ONE_PART = """
import os, signal, sys
from tiercel.cli.main import main
from tiercel.prepare.parts import balancing as parts

write_part = parts.write_part

def write_and_die(path, *arguments):
    write_part(path, *arguments)
    if path.parent.name == "train":
        assert "tensorflow.python" not in sys.modules
        os.kill(os.getpid(), signal.SIGKILL)

parts.write_part = write_and_die
main()
"""


def files_of(output):
    return {path: path.read_bytes() for path in output.root.rglob("*") if path.is_file()}


def command(job, *arguments, program=("-m", "tiercel"), **options):
    line = [sys.executable, *program, "preprocess", job, "--run-dir", job.parent / "run", *arguments]
    return subprocess.run(line, capture_output=True, text=True, **options)


def test_only_a_change_to_the_data_or_its_settings_runs_it_again(shop, run_job):
    def written_at(*overrides):
        return (run_job(shop, overrides=overrides).root / "manifest.json").stat().st_mtime_ns

    first = written_at()
    assert written_at("ranking.learning_rate=0.5") == first
    os.utime(shop.parent / "events" / "000.parquet", (1, 1))
    second = written_at()
    assert first < second < written_at("seed=1")


def test_a_failed_run_leaves_the_last_output_whole(shop, run_job):
    output = run_job(shop)
    before = files_of(output)
    with pytest.raises(InputError, match="one class"):
        run_job(shop, overrides=["events.label.at_least=0"])
    assert files_of(output) == before
    assert sorted(path.name for path in output.root.parent.iterdir()) == [".lock", "processed"]


def test_a_kill_leaves_the_last_output_whole_and_the_next_run_clears_up(shop, run_job):
    output = run_job(shop)
    before = files_of(output)
    killed = command(shop, "--set", "seed=1", program=("-c", KILLED_AFTER_ONE_PART))
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    assert files_of(output) == before
    assert len(list(output.root.parent.iterdir())) == 3
    assert run_job(shop, overrides=["seed=1"]).contents() == run_job(shop, "clean", ["seed=1"]).contents()
    assert sorted(path.name for path in output.root.parent.iterdir()) == [".lock", "processed"]


@pytest.mark.slow
@pytest.mark.parametrize("room", [2_000, 30_000])
def test_a_full_disk_is_one_message(shop, run_job, room):
    output = run_job(shop)
    before = files_of(output)
    full = command(
        shop, "--set", "parts.count=1", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
    )
    assert (full.returncode, len(full.stderr.splitlines())) == (1, 1), full.stderr
    assert "The disk is full" in full.stderr
    assert files_of(output) == before


def test_bad_data_met_inside_an_operator_is_one_message(write_job):
    events = {"v": [[1.0, 2.0]] * 19 + [[1.0]], "y": [0, 1] * 10}
    refused = command(write_job({"events": {"label": "y", "vector": ["v"]}, "ranking": {}}, events=events))
    assert refused.returncode == 2
    assert refused.stderr.startswith("error: The vector column v has 2 numbers")
    assert len(refused.stderr.splitlines()) == 1
