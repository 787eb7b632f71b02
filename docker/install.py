"""Add Tiercel to the merlin-tensorflow image, replacing nothing of NVIDIA's. Usage: python install.py [EXTRA,...]

A plain `pip install` would replace a lot: the image holds NVIDIA's TensorFlow without what that requires, and
Merlin beside an fsspec older than it asks for. So pip resolves only the requirements that the image lacks.
"""

import importlib
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

# Distribution: module. Each is built for the image's CUDA, or tied to one that is.
IMAGE_PACKAGES = {
    "cudf": "cudf",
    "dask": "dask",
    "dask-cuda": "dask_cuda",
    "dask-cudf": "dask_cudf",
    "distributed": "distributed",
    "fsspec": "fsspec",
    "horovod": "horovod",
    "jax": "jax",
    "keras": "keras",
    "merlin-core": "merlin.core",
    "merlin-dataloader": "merlin.dataloader",
    "merlin-models": "merlin.models",
    "numba": "numba",
    "numpy": "numpy",
    "nvtabular": "nvtabular",
    "pandas": "pandas",
    "protobuf": "google.protobuf",
    "pyarrow": "pyarrow",
    "pynvml": "pynvml",
    "scipy": "scipy",
    "tensorflow": "tensorflow",
    "tensorflow-cpu-aws": "tensorflow",
    "tensorflow-metadata": "tensorflow_metadata",
}


def additions(requirements: Iterable[str], extras: list[str]) -> list[str]:
    """Those of Tiercel's requirements that apply here and are not the image's to supply."""
    wanted = []
    for requirement in map(Requirement, requirements):
        marker = requirement.marker
        applies = marker is None or any(marker.evaluate({"extra": extra}) for extra in ["", *extras])
        if applies and canonicalize_name(requirement.name) not in IMAGE_PACKAGES:
            requirement.marker = None
            wanted.append(str(requirement))
    return wanted


def image_pins() -> list[str]:
    names = {canonicalize_name(found.metadata["Name"] or "") for found in metadata.distributions()}
    return [f"{name}=={metadata.version(name)}" for name in IMAGE_PACKAGES if name in names]


def file_stamp(module: str) -> tuple[str, int] | None:
    """Changes when the module is reinstalled. It imports nothing, because an image is built without a GPU."""
    importlib.invalidate_caches()
    try:
        spec = find_spec(module)
    except ModuleNotFoundError:
        return None
    return (spec.origin, Path(spec.origin).stat().st_mtime_ns) if spec and spec.origin else None


def pip_install(*arguments: str) -> None:
    subprocess.run([sys.executable, "-m", "pip", "install", "--no-warn-conflicts", *arguments], check=True)


def main(extras: list[str]) -> None:
    before = {module: file_stamp(module) for module in IMAGE_PACKAGES.values()}
    pip_install("--no-deps", str(Path(__file__).resolve().parents[1]))
    importlib.invalidate_caches()
    known = metadata.metadata("tiercel").get_all("Provides-Extra") or []
    if unknown := sorted(set(extras) - set(known)):
        sys.exit(f"Unknown extra: {', '.join(unknown)}. Choose from: {', '.join(known)}.")
    with tempfile.NamedTemporaryFile("w", suffix=".txt") as pins:
        print(*image_pins(), sep="\n", file=pins, flush=True)
        pip_install("--constraint", pins.name, *additions(metadata.requires("tiercel") or [], extras))
    if replaced := [module for module, stamp in before.items() if stamp and file_stamp(module) != stamp]:
        sys.exit(f"The install replaced the image's {', '.join(replaced)}. Leave out the extra that needs it.")


if __name__ == "__main__":
    main(" ".join(sys.argv[1:]).replace(",", " ").split())
