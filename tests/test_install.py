"""scripts/install.sh against a mock pip, and the pip commands that we advise."""

import os
import re
import shutil
import sys

import pytest
from support import REPO, execute

from udbm_plugin.packages import INSTALL_BASICSR, INSTALL_PYIQA

# The environment's Python notes what it is asked to run, and runs only the script's check for lost files.
PYTHON = """#!/bin/sh
if [ "$2" = - ]; then
    exec "{python}" -I -S -c "import sys; sys.path.append('{packages}'); exec(sys.stdin.read())"
fi
[ "$1" = -c ] || echo "$@" >> calls
case "$*" in *"$FAILS"*) exit 1;; esac
"""


@pytest.fixture
def packages(tmp_path):
    folder = tmp_path / "venv/lib/python3.14/site-packages"
    for name, text in {
        "cv2.py": "",
        "headless-5.dist-info/METADATA": "Name: headless\nVersion: 5\n",
        "headless-5.dist-info/RECORD": "cv2.py,,\n__pycache__/cv2.pyc,,\n",
        "udbm_plugin-1.dist-info/direct_url.json": "editable",
        "../../../bin/pip": "",
        "../../../bin/python": PYTHON.format(python=sys.executable, packages=folder),
    }.items():
        (folder / name).resolve().parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)
    return folder


@pytest.fixture
def install(tmp_path, packages):
    """Runs a copy of the script, and returns what it called."""
    shutil.copytree(REPO / "scripts", tmp_path / "scripts")
    for name in ("pyproject.toml", "setup.py", ".python-version"):
        shutil.copy(REPO / name, tmp_path)

    def install(**settings):
        (tmp_path / "calls").write_text("")
        execute(["bash", tmp_path / "scripts/install.sh"], **{"VENV": "venv", "TORCH": "", "FAILS": "?", **settings})
        return (tmp_path / "calls").read_text()

    return install


def test_a_sound_environment_is_left_alone(install):
    calls = install(FAILS="show -qq basicsr")
    assert "udbm_plugin.install_basicsr" in calls and calls.endswith("-m udbm_plugin.gpus\n") and "--force" not in calls
    assert install() == ""


@pytest.mark.parametrize(
    ("harm", "repair"),
    [
        (lambda folder: (folder / "tb_nightly-2.dist-info").mkdir(), "-y tb-nightly opencv-python"),
        (lambda folder: (folder / "cv2.py").unlink(), "--force-reinstall --no-deps headless==5"),
        (lambda folder: shutil.rmtree(folder / "headless-5.dist-info"), "-e .[dev]"),
        (lambda folder: (folder / "udbm_plugin-1.dist-info/direct_url.json").write_text("a copy"), "-e .[dev]"),
    ],
    ids=["a rival package", "a lost file", "a removed package", "no longer editable"],
)
def test_a_broken_environment_is_repaired(install, packages, harm, repair):
    install()
    harm(packages)
    assert repair in install()


def test_an_environment_of_another_python_is_refused_and_kept(install, packages):
    assert install(FAILS="sys.version", status=1) == "" and (packages / "cv2.py").exists()


def test_an_install_that_failed_is_tried_again(install):
    install(FAILS="import basicsr", status=1)
    assert "-e .[dev]" in install()


def test_a_chosen_torch_replaces_the_installed_one_and_then_stays(install):
    install()
    assert "--force-reinstall torch --index-url URL" in install(TORCH="torch --index-url URL")
    assert install(TORCH="torch --index-url URL") == install() == ""


def test_a_failed_fetch_of_basicsr_names_the_cause(tmp_path):
    nowhere = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(tmp_path), "PIP_CONFIG_FILE": os.devnull}
    output = execute([sys.executable, "-m", "udbm_plugin.install_basicsr"], status=1, **nowhere)
    assert "No matching distribution" in output and "could not fetch BasicSR" in output


def test_nothing_that_we_ask_for_brings_the_rival_packages():
    assert not re.findall(r'"(?:basicsr|tb-nightly|opencv-python)[>=][^"]*"', (REPO / "pyproject.toml").read_text())
    for path in [*REPO.glob("udbm_plugin/**/*.py"), *REPO.glob("docs/*.md"), REPO / "README.md"]:
        text = path.read_text("utf-8").replace(INSTALL_PYIQA, "")
        for advice in re.findall(r"pip install [^`&#\n]*", text) if path != REPO / "udbm_plugin/packages.py" else ():
            assert "[" not in advice and "pyiqa" not in advice, path
            assert "basicsr" not in advice or "--no-deps" in advice, path
    manual = (REPO / "docs/install.md").read_text("utf-8")
    assert INSTALL_PYIQA in manual and INSTALL_BASICSR in manual
