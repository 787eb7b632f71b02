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


@pytest.mark.parametrize(
    ("flags", "chosen", "expected"),
    [
        ("avx2 avx512f avx512cd avx512bw avx512dq avx512vl", None, "SkylakeX"),
        ("avx2 avx512f avx512cd avx512bw avx512dq avx512vl", "Haswell", "Haswell"),
        ("avx2 avx512f avx512cd", None, None),
        (None, None, None),
    ],
)
def test_wide_kernels_are_asked_for_only_where_they_can_run(tmp_path, monkeypatch, flags, chosen, expected):
    if flags:
        (tmp_path / "cpuinfo").write_text(f"flags\t: {flags}\n")
    monkeypatch.setattr(hardware, "_CPU_INFO", tmp_path / "cpuinfo")
    monkeypatch.setattr(os, "environ", {"OPENBLAS_CORETYPE": chosen} if chosen else {})
    hardware.use_wide_matrix_kernels()
    assert os.environ.get("OPENBLAS_CORETYPE") == expected
