"""What is installed, whether it imports, and whether its version is one that Tiercel declares."""

import platform
import sys
from collections.abc import Iterator, Mapping
from importlib import metadata

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from tiercel.doctor.finding import Finding
from tiercel.doctor.probing import Probe
from tiercel.version import VERSION

# Distribution: module, with each after those that it imports.
REQUIRED = {
    "numpy": "numpy",
    "pandas": "pandas",
    "pyarrow": "pyarrow",
    "pydantic": "pydantic",
    "fsspec": "fsspec",
    "dask": "dask",
    "distributed": "distributed",
    "scikit-learn": "sklearn",
    "lightgbm": "lightgbm",
    "protobuf": "google.protobuf",
    "tensorflow": "tensorflow",
    "merlin-core": "merlin.core",
    "merlin-dataloader": "merlin.dataloader",
    "nvtabular": "nvtabular",
    "merlin-models": "merlin.models.tf",
}
# Extra: (module, what it is for).
EXTRAS = {
    "serve": ("fastapi", "tiercel serve"),
    "delta": ("deltalake", "Delta Lake tables"),
    "postgresql": ("adbc_driver_postgresql", "postgresql:// databases"),
    "s3": ("s3fs", "s3:// paths"),
    "torch": ("torch", "training.framework: torch"),
    "ray": ("ray.train", "--ray-workers"),
    "faiss": ("faiss", "approximate search"),
    "tune": ("optuna", "tiercel tune"),
    "text": ("sentence_transformers", "a pretrained sentence encoder"),
}
SERVING = {name: name for name in ("numpy", "scipy", "pandas", "pyarrow", "pydantic", "fastapi", "onnxruntime")}
HOROVOD = "horovod.tensorflow"
# Python 3.12 has no TensorFlow 2.12. There, PyTorch is what trains.
if sys.version_info >= (3, 12):
    REQUIRED = {name: module for name, module in REQUIRED.items() if name not in ("tensorflow", "merlin-models")}
    REQUIRED |= {name: name for name in (EXTRAS.pop("torch")[0], "onnxscript", "onnxruntime")}
MODULES = [*REQUIRED.values(), *(module for module, _ in EXTRAS.values()), HOROVOD]

_REINSTALL = "Install into a new environment: see docs/install.md."
_BUILD_HOROVOD = "Run `make setup-horovod`, or see docs/install.md."


def check_software(probes: Mapping[str, Probe]) -> Iterator[Finding]:
    """Findings on every package, required or optional."""
    yield Finding("ok", "tiercel", f"{VERSION} on Python {platform.python_version()}")
    declared = map(Requirement, metadata.requires("tiercel") or [])
    applying = [each for each in declared if each.marker is None or each.marker.evaluate({"extra": "torch"})]
    bounds = {each.name: each.specifier for each in applying}
    for name, module in REQUIRED.items():
        yield check_required(name, probes[module], bounds.get(name, SpecifierSet()))
    for extra, (module, purpose) in EXTRAS.items():
        yield check_extra(extra, purpose, probes[module])
    if "tensorflow" in REQUIRED:
        yield check_horovod(probes[HOROVOD])


def check_serving(probes: Mapping[str, Probe]) -> Iterator[Finding]:
    """Findings on the light install, which only answers from bundles."""
    yield Finding("ok", "tiercel", f"{VERSION} on Python {platform.python_version()}")
    for name, module in SERVING.items():
        yield check_required(name, probes[module], SpecifierSet())
    yield Finding("absent", "merlin", "only needed to preprocess and train", _REINSTALL)


def check_required(name: str, probe: Probe, bounds: SpecifierSet) -> Finding:
    """A problem if it does not import, and a warning if its version is outside `bounds`."""
    install = f"Run `pip install '{name}{bounds}'`."
    if not probe.installed:
        return Finding("problem", name, "not installed", install)
    if "Illegal instruction" in probe.error:
        return Finding("problem", name, probe.error, "Use a machine, or a virtual CPU, that has AVX instructions.")
    if "libgomp" in probe.error:
        return Finding("problem", name, probe.error, "On Debian or Ubuntu, run `apt-get install libgomp1`.")
    if probe.error:
        return Finding("problem", name, probe.error, f"Mend any line above this one first. {_REINSTALL}")
    if _is_outside(probe.version, bounds):
        return Finding("warning", name, f"{probe.version} is untested", f"Outside NVIDIA's image: {install}")
    return Finding("ok", name, probe.version)


def check_extra(extra: str, purpose: str, probe: Probe) -> Finding:
    """An extra may be absent, but should import if it is there."""
    subject, install = f"extra {extra}", f"Run `make setup-extras`, or `pip install '.[{extra}]'` in the checkout."
    if not probe.installed:
        return Finding("absent", subject, f"only needed for {purpose}", install)
    if probe.error:
        return Finding("warning", subject, probe.error, install)
    return Finding("ok", subject, probe.version)


def check_horovod(probe: Probe) -> Finding:
    """Whether it imports, and what it was built with."""
    if not probe.installed:
        return Finding("absent", "horovod", "only needed for horovodrun", _BUILD_HOROVOD)
    if probe.error:
        remedy = f"It has to be compiled against this TensorFlow. Uninstall it. {_BUILD_HOROVOD}"
        return Finding("warning", "horovod", probe.error, remedy)
    return Finding("ok", "horovod", f"{probe.version}, built with {', '.join(probe.facts['built_with'])}")


def _is_outside(version: str, bounds: SpecifierSet) -> bool:
    try:
        return not bounds.contains(Version(version), prereleases=True)
    except InvalidVersion:
        return False
