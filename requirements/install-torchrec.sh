#!/bin/sh
# Add TorchRec to an environment that has PyTorch. Its kernels are built for one release of PyTorch, and for either CUDA
# or a CPU, which pip cannot work out. Usage: install-torchrec.sh ENVIRONMENT
set -eu
python=${1:?Name the folder of the environment}/bin/python
packages=$("$python" -c 'import torch
release = int(torch.__version__.split(".")[1]) - 5  # PyTorch 2.11 goes with 1.6
print(f"torchrec==1.{release}.*", "fbgemm-gpu" + ("" if torch.version.cuda else "-cpu") + f"==1.{release}.*")')
install() { "$python" -m pip install --quiet --disable-pip-version-check --no-warn-conflicts --no-compile "$@"; }
set -f
# shellcheck disable=SC2086
install --no-deps $packages
install tensordict==0.16.2 torchmetrics==1.0.3 pyre-extensions==0.0.32 tqdm "numpy==$("$python" -c 'import numpy; print(numpy.__version__)')"
