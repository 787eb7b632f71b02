#!/bin/sh
# Install a Tiercel that only answers from bundles, with plain pip on Python 3.10 to 3.12, from any folder.
# Usage: [PYTHON=python3.12] install-server.sh NEW_ENVIRONMENT [more packages, such as faiss-cpu]
set -eu
here=$(cd "$(dirname "$0")" && pwd)
environment=$(realpath -m "${1:?Name the folder of the new environment}")
shift

case $("${PYTHON:-python3}" -c 'import sys; print(*sys.version_info[:2])') in
"3 10" | "3 11") lock=lock.txt ;;
"3 12") lock=torch-lock.txt ;;
*) echo "Tiercel needs Python 3.10, 3.11 or 3.12. Name one, as in: PYTHON=python3.12 sh $0 $environment" >&2 && exit 1 ;;
esac
"${PYTHON:-python3}" -m venv "$environment"
install() { "$environment/bin/python" -m pip install --quiet --disable-pip-version-check --no-warn-conflicts "$@"; }
install --constraint "$here/$lock" --requirement "$here/server.txt" "$@"
# Tiercel declares what the main job needs, and pip has no way to ask for less.
install --no-deps "$here/.."
