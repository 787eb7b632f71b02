#!/usr/bin/env bash
# Install the last commit with plain pip and no lock file, as a user would.
# Usage, from the checkout's root: pip-install.sh wheel|git NEW_VENV [PYTHON]
set -euo pipefail
way=$1
venv=$(realpath -m "$2")
source="git+file://$PWD"

"${3:-.venv/bin/python}" -m venv "$venv"
cd "$venv"
if [[ $way == wheel ]]; then
    bin/pip wheel --quiet --no-deps --wheel-dir wheels "$source"
    source=$(echo wheels/tiercel-*.whl)
fi
# Byte-compiling all of TensorFlow takes longer than the job that follows.
bin/pip install --quiet --no-compile "$source"
bin/pip check
