#!/usr/bin/env bash
# Run the server image's install step, and serve a PyTorch run's bundle with it, beside an install that has everything.
# Usage, from the checkout's root: light-server.sh NEW_VENV FULL_VENV BUNDLE
set -euo pipefail
venv=$(realpath -m "$1")
full=$(realpath "$2")
bundle=$(realpath "$3")

# The files that the Dockerfile copies, and its own RUN line.
context=$(mktemp -d)
trap 'rm -rf "$context"' EXIT
tar --create --exclude=__pycache__ --exclude='*.egg-info' pyproject.toml LICENSE requirements pipeline |
    tar --extract --directory "$context"
step=$(sed -n 's/^RUN //p' docker/Dockerfile.server)
(cd "$context" && PYTHON=$full/bin/python PACKAGES='' sh -ec "${step//\/opt\/venv/\"\$0\"}" "$venv")

"$venv/bin/tiercel" doctor
"$venv/bin/python" -I .ci/light_server.py "$full/bin/python" "$bundle"
echo "The environment takes $(du --summarize --block-size=MB "$venv" | cut -f1)."
