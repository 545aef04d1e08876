#!/usr/bin/env bash
# Creates .venv in the checkout, with torch, BasicSR, this plugin and its test tools. A second run repairs the
# environment if its packages have changed or lost files, and otherwise does nothing.
# PYTHON chooses the interpreter, VENV another place for the environment, and TORCH pip's arguments for torch:
#   TORCH="torch torchvision --index-url https://download.pytorch.org/whl/cu126" bash scripts/install.sh
set -euo pipefail
cd "$(dirname "$0")/.."
venv="${VENV:-.venv}"

# Only the version in .python-version has builds of every package that we need.
version=$(cat .python-version)
suits() { "$1" -c "import sys; sys.exit(not sys.version.startswith('$version.'))" 2>/dev/null; }
if [ ! -x "$venv/bin/pip" ]; then
    python="${PYTHON:-python$version}"
    if ! suits "$python"; then
        echo "Python $version is needed, and $python is not that. Install it, or name it in PYTHON." >&2
        exit 1
    fi
    "$python" -m venv "$venv"
elif ! suits "$venv/bin/python"; then
    echo "$venv does not have Python $version. Delete it, or name another place in VENV, and run this again." >&2
    exit 1
fi
pip() { "$venv/bin/python" -m pip --disable-pip-version-check "$@"; }
# Without --no-warn-conflicts, pip would print an error for each of BasicSR's dependencies that we leave out.
add() { pip install --no-warn-conflicts --no-compile "$@"; }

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
add -e ".[dev]"
# BasicSR is fetched again only if it is missing or damaged, so that your own checkout of it stays.
if ! pip show -qq basicsr || [[ "$(damaged)" == *basicsr==* ]]; then
    "$venv/bin/python" -I -m udbm_plugin.install_basicsr
fi
for package in $(damaged); do
    if ! add --force-reinstall --no-deps "$package"; then
        echo "$package has lost files, and pip cannot fetch it again. Delete $venv, and run this again." >&2
        exit 1
    fi
done
# On all cores, where pip would use one. Some packages carry files that are not meant to compile.
"$venv/bin/python" -I -W ignore -m compileall -qq -j 0 "$venv/lib" udbm_plugin || true
"$venv/bin/python" -I -c "import basicsr.train, cv2, torch.utils.tensorboard"
stamp > "$venv/udbm-installed"
"$venv/bin/python" -I -m udbm_plugin.gpus
