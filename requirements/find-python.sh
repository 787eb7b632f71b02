#!/bin/sh
# Print what to give uv's --python for this version. Usage: find-python.sh VERSION UV SPARE_FOLDER
# Where the machine has none, micromamba puts one in SPARE_FOLDER, or else uv will download one.
set -eu
version=$1

"$2" python find --system --no-project "$version" 2>/dev/null && exit
for python in "${PYENV_ROOT:-$HOME/.pyenv}/versions/$version".*/bin/python; do
    [ -x "$python" ] && echo "$python" && exit
done
if command -v micromamba >/dev/null; then
    micromamba create --quiet --yes --prefix "$3" --channel conda-forge "python=$version" >&2
    echo "$3/bin/python"
else
    echo "$version"
fi
