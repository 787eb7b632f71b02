from importlib import metadata

import pytest
from packaging.specifiers import SpecifierSet

from tiercel import trials
from tiercel.doctor.machine import GIB, check_fast_paths, check_gpus, check_room
from tiercel.doctor.probing import Probe
from tiercel.doctor.software import EXTRAS, check_horovod, check_required

MISSING = Probe(error="ModuleNotFoundError", installed=False)


@pytest.mark.parametrize(
    ("probe", "status", "remedy"),
    [
        (Probe("2.12.0"), "ok", ""),
        (Probe("2.12.0+nv23.6"), "ok", ""),
        (Probe("2.16.1"), "warning", "pip install 'tensorflow==2.12.0'"),
        (MISSING, "problem", "pip install 'tensorflow==2.12.0'"),
        (Probe(error="it ended the process: Illegal instruction"), "problem", "AVX"),
        (Probe(error="TypeError: Descriptors cannot be created"), "problem", "new environment"),
    ],
)
def test_a_required_package(probe, status, remedy):
    finding = check_required("tensorflow", probe, SpecifierSet("==2.12.0"))
    assert finding.status == status
    assert remedy in finding.remedy


def test_every_extra_is_checked():
    assert {*EXTRAS, "horovod", "gpu"} == set(metadata.metadata("tiercel").get_all("Provides-Extra"))


def test_horovod_says_how_it_was_built_or_how_to_build_it():
    assert check_horovod(Probe("0.28.1", facts={"built_with": ["Gloo"]})).detail == "0.28.1, built with Gloo"
    for probe in (MISSING, Probe(error="ImportError: Extension horovod.tensorflow has not been built")):
        assert "make setup-horovod" in check_horovod(probe).remedy


def test_the_trials_are_shown_up_to_the_first_that_fails(monkeypatch):
    monkeypatch.setattr(trials, "TRIALS", {"cudf": "builtins:len", "triton": "builtins:int", "cuda_graph": "os:_exit"})
    passed, failed = check_fast_paths("cudf", "triton", "cuda_graph")
    assert (passed.status, failed.status, failed.subject) == ("ok", "warning", "trial triton")
    assert "ValueError: invalid literal" in failed.detail and "Python's headers" in failed.remedy


def test_dockers_default_shared_memory_is_too_little():
    assert check_room("shared memory", 64 * 2**20, GIB, "--ipc=host").remedy == "--ipc=host"
    assert check_room("shared memory", GIB, GIB, "--ipc=host").status == "ok"


@pytest.mark.parametrize(
    ("nvidia_smi", "seen", "expected"),
    [
        (None, 0, [("absent", "none found; jobs run on the CPU")]),
        ("exit 9", 0, [("warning", "nvidia-smi fails or hangs")]),
        ("echo 'A100, 40960 MiB'", 1, [("ok", "A100, 40960 MiB")]),
        ("echo 'A100, 40960 MiB'", 0, [("ok", "A100, 40960 MiB"), ("warning", "TensorFlow sees no GPU")]),
    ],
)
def test_gpus(tmp_path, monkeypatch, nvidia_smi, seen, expected):
    if nvidia_smi:
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{nvidia_smi}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    findings = check_gpus({"tensorflow": Probe(facts={"gpus": seen}), "cudf": MISSING, "dask_cudf": MISSING})
    assert [(found.status, found.detail) for found in findings if found.subject.startswith("GPU")] == expected
