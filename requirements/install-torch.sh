#!/bin/sh
# Install Tiercel with PyTorch, on Python 3.12 and without TensorFlow, from any folder.
# Usage: [EXTRAS=serve,ray] install-torch.sh ENVIRONMENT [arguments for `uv pip install`, in place of this checkout]
set -eu
here=$(cd "$(dirname "$0")" && pwd)
environment=$(realpath -m "${1:?Name the folder of the new environment}")
shift
[ $# -gt 0 ] || set -- "$here/.."

command -v g++ >/dev/null || {
    echo "NVTabular compiles on Python 3.12, which needs g++. On Debian or Ubuntu: apt-get install g++" >&2
    exit 1
}
if [ -z "${UV:-}" ]; then
    tools=$(mktemp -d)
    trap 'rm -rf "$tools"' EXIT
    sh "$here/install-uv.sh" "$tools"
    UV=$tools/bin/uv
fi
[ -x "$environment/bin/python" ] || "$UV" venv --quiet --seed --no-project \
    --python "$(sh "$here/find-python.sh" 3.12 "$UV" "$environment-python")" "$environment"
# pip cannot override the bounds that Merlin declares, and uv can.
# shellcheck disable=SC2046
UV_COMPILE_BYTECODE=${UV_COMPILE_BYTECODE:-1} "$UV" pip install --quiet --no-config --python "$environment/bin/python" \
    --overrides "$here/torch-overrides.txt" --constraints "$here/torch-lock.txt" \
    --requirements "$here/../pyproject.toml" $(echo "torch,${EXTRAS:-serve,tune}" | sed 's/^\|,/ --extra /g') "$@"
