import os

import pytest

from tiercel import hardware


@pytest.mark.parametrize(("quota", "cores"), [(None, 8), ("max 100000", 8), ("250000 100000", 3), ("990000 10000", 8)])
def test_a_containers_quota_limits_the_cores(tmp_path, monkeypatch, quota, cores):
    if quota:
        (tmp_path / "cpu.max").write_text(quota)
    monkeypatch.setattr(hardware, "_CPU_QUOTA", tmp_path / "cpu.max")
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(8))
    assert hardware.usable_cores() == cores
