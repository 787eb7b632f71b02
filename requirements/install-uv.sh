#!/bin/sh
# Put uv at FOLDER/bin/uv with whatever this machine has. Usage: install-uv.sh FOLDER
set -eu
folder=$1
uv='uv>=0.9,<0.14'

if python3 -m pip --version >/dev/null 2>&1; then
    PIP_ROOT_USER_ACTION=ignore python3 -m pip install --quiet --upgrade --target "$folder" "$uv"
elif python3 -m venv "$folder" >/dev/null 2>&1; then
    "$folder/bin/python" -m pip install --quiet "$uv"
elif installed=$(command -v uv); then
    mkdir -p "$folder/bin"
    ln -sf "$installed" "$folder/bin/uv"
else
    echo "Set-up needs python3 with pip or venv, or else uv. On Debian or Ubuntu: apt-get install python3-venv" >&2
    exit 1
fi
