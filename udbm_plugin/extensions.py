"""Importing the user's own modules. Only the environment names them, never an options file or a checkpoint."""

import os
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from udbm_plugin.errors import UdbmError
from udbm_plugin.files import user_path

ENTRY_POINTS = "udbm_plugin.extensions"
ADVICE = "If it is your own, name its module or file in UDBM_IMPORTS."
_loaded: set[str] = set()


def load_extensions() -> None:
    """Import the installed extensions, then what `UDBM_IMPORTS` lists. Every look-up of a name calls this first."""
    listed = os.environ.get("UDBM_IMPORTS", "")
    if listed in _loaded:
        return
    from importlib.metadata import entry_points

    _loaded.add(listed)  # now, as those modules may look names up themselves
    try:
        for entry in entry_points(group=ENTRY_POINTS):
            entry.load()
        for name in filter(None, map(str.strip, listed.split(","))):
            _import(name)
    except BaseException:
        _loaded.remove(listed)
        raise


def _import(name: str) -> None:
    sys.path.append(os.getcwd())  # which a script, unlike `python -m`, does not search
    if name.endswith(".py"):
        _import_file(user_path(name).resolve())
    elif _origin(name) is None:
        raise UdbmError(f"UDBM_IMPORTS names '{name}', but there is no such module. Install it, or give its file.")
    else:
        import_module(name)


def _origin(module: str) -> Path | None:
    try:
        spec = find_spec(module)
    except (ImportError, ValueError):
        return None
    return Path(spec.origin).resolve() if spec and spec.origin else None


def _import_file(file: Path) -> None:
    """`lab/archs.py` becomes both `lab.archs` and `archs`, so that importing it by either does not run it again."""
    if not file.is_file():
        raise UdbmError(f"UDBM_IMPORTS names {file}, which does not exist. Separate entries with commas.")
    sys.path.append(str(file.parent))
    searched = {Path(entry).resolve() for entry in sys.path}
    routes = (file.with_suffix("").relative_to(folder).parts for folder in reversed(file.parents) if folder in searched)
    names = [name for name in map(".".join, routes) if _origin(name) == file]
    if not names:
        raise UdbmError(f"UDBM_IMPORTS names {file}, but `import {file.stem}` finds something else. Rename the file.")
    module = import_module(next((name for name in names if name in sys.modules), names[0]))
    for name in names:
        sys.modules.setdefault(name, module)
