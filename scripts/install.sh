#!/usr/bin/env bash
# Creates .venv in the checkout, with torch, BasicSR, this plugin and its test tools. A second run does nothing.
# PYTHON chooses the interpreter, and VENV another place for the environment.
set -euo pipefail
cd "$(dirname "$0")/.."
venv="${VENV:-.venv}"
stamp="$PWD $(cat pyproject.toml setup.py scripts/install.sh | cksum)"
if [ "$(cat "$venv/udbm-installed" 2>/dev/null)" = "$stamp" ]; then exit 0; fi

if [ ! -x "$venv/bin/pip" ]; then
    supported='import sys; sys.exit(not (3, 10) <= sys.version_info[:2] <= (3, 12))'
    for python in ${PYTHON:-python3 python3.12 python3.11 python3.10} ""; do
        if [ -z "$python" ]; then
            echo "BasicSR needs Python 3.10, 3.11 or 3.12. Install one, and name it in PYTHON." >&2
            exit 1
        fi
        if "$python" -c "$supported" 2>/dev/null; then break; fi
    done
    "$python" -m venv "$venv"
fi
pip() { "$venv/bin/python" -m pip --disable-pip-version-check "$@"; }

# BasicSR's build would download a second torch unless it can use the installed one.
pip install torch torchvision numpy cython wheel "setuptools>=77"
pip install --no-build-isolation --no-deps basicsr
pip install -e ".[dev]"
# BasicSR asks for tb-nightly, whose command does not start, and opencv-python, which needs libGL.
pip uninstall -y tb-nightly opencv-python tensorboard opencv-python-headless
pip install tensorboard opencv-python-headless
echo "$stamp" > "$venv/udbm-installed"
