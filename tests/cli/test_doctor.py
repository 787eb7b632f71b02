import os
import subprocess
import sys
from pathlib import Path

import pytest


def doctor(**environment):
    command = [Path(sys.executable).with_name("tiercel"), "doctor"]
    return subprocess.run(command, env={**os.environ, **environment}, capture_output=True, text=True)


def status_of(subject, report):
    return next(line.split()[0] for line in report.splitlines() if line[9:].startswith(f"{subject}  "))


@pytest.mark.slow
def test_this_installation_is_healthy():
    result = doctor()
    assert result.returncode == 0, result.stdout
    assert status_of("merlin-models", result.stdout) == "ok"


@pytest.mark.slow
def test_it_still_reports_when_tensorflow_and_merlin_are_broken(tmp_path):
    for name in ("tensorflow", "merlin", "nvtabular", "horovod", "ray", "dask", "distributed"):
        (tmp_path / f"{name}.py").write_text("raise ImportError('undefined symbol')")
    result = doctor(PYTHONPATH=f"{tmp_path}:{os.environ.get('PYTHONPATH', tmp_path)}")
    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    statuses = [status_of(subject, result.stdout) for subject in ("numpy", "tensorflow", "merlin-models", "processor")]
    assert statuses == ["ok", "problem", "problem", "ok"]
    assert "ImportError: undefined symbol" in result.stdout
    assert "new environment" in result.stdout
