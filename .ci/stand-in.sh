#!/usr/bin/env bash
# Build a stand-in for the merlin-tensorflow image and run the Dockerfile's install step in it.
# Usage, from the checkout's root: stand-in.sh NEW_VENV
set -euo pipefail
venv=$(realpath -m "$1")
uv=.tools/bin/uv

versions() {
    TF_CPP_MIN_LOG_LEVEL=3 "$venv/bin/python" - <<'PYTHON'
from importlib import import_module

for name in "tensorflow pandas numpy pyarrow dask distributed google.protobuf fsspec pynvml numba scipy onnxruntime".split():
    print(name, import_module(name).__version__)
PYTHON
}

make --silent "$uv"
"$uv" venv --quiet --seed --no-project --python "$(sh requirements/find-python.sh 3.10 "$uv" "$venv-python")" "$venv"
install=("$uv" pip install --quiet --python "$venv/bin/python")
"${install[@]}" --requirements requirements/image.txt
# As in the image: Merlin comes without its requirements, pip cannot see dask-cuda, and the records of TensorFlow and
# Keras are copied to folders without a version.
"${install[@]}" --no-deps --constraints requirements/lock.txt nvtabular merlin-core merlin-dataloader merlin-models
"${install[@]}" --no-deps dask-cuda==23.2.0
"${install[@]}" --constraints requirements/image.txt onnxruntime==1.15.1
packages=$venv/lib/python3.10/site-packages
rm -r "$packages"/dask_cuda-*.dist-info
for name in tensorflow keras; do mv "$packages/$name"-*.dist-info "$packages/$name.dist-info"; done
# The image sets this for every process.
echo 'import os; os.environ.setdefault("PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION", "python")' >"$packages/image.pth"
before=$(versions)

# The files that the Dockerfile copies, and its own RUN line.
mkdir "$venv/context"
tar --create --exclude=__pycache__ --exclude='*.egg-info' pyproject.toml LICENSE pipeline docker/install.py |
    tar --extract --directory "$venv/context"
step=$(sed -n 's/^RUN //p' docker/Dockerfile)
(cd "$venv/context" && PATH=$venv/bin:$PATH PIP_QUIET=1 EXTRAS=serve sh -ec "$step")

diff <(echo "$before") <(versions)
echo "The install left these as they were:"
echo "$before"
