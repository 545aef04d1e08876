import ast
import re

import pytest
from support import REPO

PACKAGE = REPO / "udbm_plugin"
LAYERS = re.findall(r"^\| `(\w+)/` \| (?!Job)", (REPO / "docs/extending.md").read_text("utf-8"), re.M)
# The two ways in, which are imported first and then load the layers above them.
ENTRIES = {"__init__.py", "__main__.py", "hook.py"}


def imported(source, package="udbm_plugin"):
    """The dotted name of everything that `source`, a module of `package`, imports."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parent = [package.rsplit(".", node.level - 1)[0]] if node.level else []
            yield from (".".join(filter(None, [*parent, node.module, alias.name])) for alias in node.names)
        elif isinstance(node, ast.Call) and "import_module" in ast.unparse(node.func):
            yield from (argument.value for argument in node.args if isinstance(argument, ast.Constant))


def layers_used(source, package):
    names = {name.split(".")[1] for name in imported(source, package) if name.startswith("udbm_plugin.")}
    return {"inference" if name == "Restorer" else name for name in names} & set(LAYERS)


@pytest.mark.parametrize(
    "line",
    [
        "import udbm_plugin.cli.data",
        "from udbm_plugin import cli",
        "from udbm_plugin.cli import main",
        "from .. import cli",
        "from ..cli import main",
        "def f(): import_module('udbm_plugin.cli')",
    ],
)
def test_every_form_of_import_is_seen(line):
    assert layers_used(line, "udbm_plugin.data") == {"cli"}


def test_imports_point_down_the_manuals_table():
    assert set(LAYERS) == {path.parent.name for path in PACKAGE.glob("*/__init__.py")}
    for path in PACKAGE.rglob("*.py"):
        parts = path.relative_to(PACKAGE).parts
        allowed = LAYERS[LAYERS.index(parts[0]) :] if len(parts) > 1 else LAYERS * (path.name in ENTRIES)
        assert layers_used(path.read_text("utf-8"), ".".join(["udbm_plugin", *parts[:-1]])) <= set(allowed), path


def test_tests_do_not_import_one_another():
    for path in (REPO / "tests").rglob("*.py"):
        assert not [name for name in imported(path.read_text("utf-8")) if re.search(r"^test_|^tests\.", name)], path
