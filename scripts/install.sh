#!/usr/bin/env bash
# Creates .venv in the checkout, with torch, BasicSR, this plugin and its test tools. A second run repairs the
# environment if its packages have changed or lost files, and otherwise does nothing.
# PYTHON chooses the interpreter, VENV another place for the environment, and TORCH pip's arguments for torch:
#   TORCH="torch torchvision --index-url https://download.pytorch.org/whl/cu126" bash scripts/install.sh
set -euo pipefail
cd "$(dirname "$0")/.."
venv="${VENV:-.venv}"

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
# Without the flag, pip would print an error for each of BasicSR's dependencies that we leave out.
add() { pip install --no-warn-conflicts "$@"; }

# What we were asked to install, and what is installed: each package's version, and whether ours is editable.
stamp() {
    echo "$PWD"
    cat pyproject.toml setup.py scripts/install.sh | cksum
    printf '%s\n' "$venv"/lib/python3.*/site-packages/*.dist-info | sed 's|.*/||' | LC_ALL=C sort
    cat "$venv"/lib/python3.*/site-packages/udbm_plugin-*.dist-info/direct_url.json 2>/dev/null || true
}

# NAME==VERSION of each package that has lost files. Removing one of two packages that share a folder does that.
damaged() {
    "$venv/bin/python" -I - <<'PYTHON'
import csv, importlib.metadata, os

for package in importlib.metadata.distributions():
    root, rows = str(package.locate_file("")), csv.reader((package.read_text("RECORD") or "").splitlines())
    if not all(row[0].endswith(".pyc") or os.access(f"{root}/{row[0]}", os.F_OK) for row in rows if row):
        print(f"{package.name}=={package.version}")
PYTHON
}

if [ -n "${TORCH:-}" ] && [ "$TORCH" != "$(cat "$venv/udbm-torch" 2>/dev/null)" ]; then
    rm -f "$venv/udbm-installed"
    read -ra build <<< "$TORCH"
    add --force-reinstall "${build[@]}"  # to pip, one version's CPU and CUDA builds are the same
    echo "$TORCH" > "$venv/udbm-torch"
fi
if [ "$(cat "$venv/udbm-installed" 2>/dev/null)" = "$(stamp)" ] && [ -z "$(damaged)" ]; then exit 0; fi
rm -f "$venv/udbm-installed"

# BasicSR's own list of dependencies names these two, and pyiqa's the second. They overwrite tensorboard with a
# version whose command does not start, and opencv-python-headless with one that needs libGL.
pip uninstall -qq -y tb-nightly opencv-python
# BasicSR's build would download a second torch unless it can use the installed one.
add torch torchvision numpy cython wheel "setuptools>=77"
add --no-build-isolation --no-deps basicsr
add --no-build-isolation -e ".[dev]"
for package in $(damaged); do
    if ! add --force-reinstall --no-build-isolation --no-deps "$package"; then
        echo "$package has lost files, and pip cannot fetch it again. Delete $venv, and run this again." >&2
        exit 1
    fi
done
"$venv/bin/python" -I -c "import basicsr.train, cv2, torch.utils.tensorboard"
stamp > "$venv/udbm-installed"
"$venv/bin/python" -I -m udbm_plugin.gpus
