import runpy
import shlex
import subprocess
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tiercel.job.loading import load_job

ROOT = Path(__file__).parents[2]


def pins(name, environment):
    lines = (ROOT / "requirements" / name).read_text().splitlines()
    wanted = [Requirement(line) for line in lines if not line.startswith("#")]
    assert not any(pin.url for pin in wanted)
    return {p.name: next(iter(p.specifier)).version for p in wanted if not p.marker or p.marker.evaluate(environment)}


def declared(environment):
    wanted = map(Requirement, metadata.requires("tiercel"))
    extras = ["", *(extra for extra in metadata.metadata("tiercel").get_all("Provides-Extra") if extra != "horovod")]
    return [r for r in wanted if not r.marker or any(r.marker.evaluate({**environment, "extra": e}) for e in extras)]


@pytest.mark.parametrize("machine", ["x86_64", "aarch64"])
@pytest.mark.parametrize("python", ["3.10", "3.11"])
def test_the_lock_satisfies_every_declared_requirement(python, machine):
    environment = {"python_version": python, "python_full_version": f"{python}.0", "platform_machine": machine}
    locked = pins("lock.txt", environment)
    for requirement in declared(environment):
        assert locked[canonicalize_name(requirement.name)] in requirement.specifier, f"{requirement}: run `make lock`"


def test_pytorchs_lock_satisfies_every_declared_requirement_and_has_no_tensorflow():
    environment = {"python_version": "3.12", "python_full_version": "3.12.0", "platform_machine": "x86_64"}
    locked = pins("torch-lock.txt", environment)
    for requirement in (each for each in declared(environment) if not each.name.endswith("-cu11")):
        assert locked[canonicalize_name(requirement.name)] in requirement.specifier, f"{requirement}: run `make lock`"
    assert "tensorflow" not in locked


def test_the_bounds_admit_the_images_versions():
    image = pins("image.txt", {})
    assert [str(r) for r in declared({}) if r.name in image and image[r.name] not in r.specifier] == []


def test_the_images_install_step_asks_pip_for_nothing_that_the_image_supplies():
    additions = runpy.run_path(str(ROOT / "docker/install.py"))["additions"]
    names = {Requirement(line).name for line in additions(metadata.requires("tiercel"), ["serve", "horovod"])}
    assert {"pyarrow-hotfix", "pydantic", "fastapi"} <= names
    assert names.isdisjoint({*pins("image.txt", {}), "horovod", "nvtabular", "merlin-core", "deltalake"})


@pytest.mark.parametrize("path", sorted((ROOT / "workflows").glob("*.yaml")), ids=lambda path: path.name)
def test_each_workflow_is_a_valid_job_that_the_data_page_explains(path):
    assert Path(load_job(path).events.path).resolve().is_relative_to((ROOT / "data").resolve())
    assert f"workflows/{path.name}" in (ROOT / "data/README.md").read_text()


def commands_of(*arguments, done=("base", "horovod", "torch")):
    """What make would run, with `job.yaml` as the job, once everything is installed."""
    done = [f"--assume-old=env/.has-{part}" for part in done]
    variables = ["VENV=env", "TORCH_VENV=env", "WORKFLOW=job.yaml", "ARGS=", "HAS_GPU="]
    command = ["make", "--dry-run", "--no-print-directory", *done, *variables, *arguments]
    lines = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    return [" ".join(shlex.split(line)) for line in lines.replace("\\\n", " ").splitlines() if line]


def test_make_train_preprocesses_first():
    assert commands_of("train", "NP=1") == ["env/bin/tiercel run job.yaml"]
    assert commands_of("train", "NP=3") == [
        "env/bin/tiercel preprocess job.yaml",
        "env/bin/horovodrun -np 3 env/bin/tiercel train job.yaml",
    ]


def test_make_train_starts_pytorchs_ranks_with_torchrun():
    assert commands_of("train", "FRAMEWORK=torch", "NP=3")[-1] == (
        "env/bin/torchrun --standalone --nproc-per-node 3 -m tiercel train job.yaml --set training.framework=torch"
    )


def test_make_installs_cuda_only_where_it_sees_a_gpu():
    assert commands_of("setup", "HAS_GPU=GPU")[1].endswith("--extra gpu")
    assert not any("gpu" in command for command in commands_of("setup"))


def test_horovods_nccl_is_installed_apart_from_pytorchs():
    commands = commands_of("env/.has-horovod", "HAS_GPU=GPU", "HAS_NVCC=11", done=["base"])
    (install,) = (command for command in commands if "nvidia-nccl" in command)
    assert "--target env/horovod-nccl" in install
    assert "nvidia-nccl-cu11" not in (ROOT / "pyproject.toml").read_text()


def test_the_gpu_container_gets_its_gpus_shared_memory_and_the_callers_id():
    preprocess, train = commands_of("docker-run", "NP=2")
    assert preprocess.endswith("tiercel:gpu tiercel preprocess job.yaml")
    assert train.endswith("tiercel:gpu horovodrun -np 2 tiercel train job.yaml")
    for flag in ("--gpus all", "--ipc=host", "--user $(id -u):$(id -g)", f"--volume {ROOT}:/workspace"):
        assert flag in preprocess and flag in train


@pytest.mark.parametrize(("lock", "python"), [("lock.txt", "3.10"), ("lock.txt", "3.11"), ("torch-lock.txt", "3.12")])
def test_the_light_server_takes_only_locked_versions(lock, python):
    locked = pins(lock, {"python_version": python, "python_full_version": f"{python}.0", "platform_machine": "x86_64"})
    lines = (ROOT / "requirements/server.txt").read_text().splitlines()
    assert {line for line in lines if not line.startswith("#")} <= set(locked)
