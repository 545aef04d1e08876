"""Loads the plugin when a program imports BasicSR, which has no plugin discovery of its own.

`udbm_plugin.pth` calls `install` at every Python start-up, so this module imports only what is loaded by then.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType

# Modules that BasicSR 1.4.2 imports, and where their functions are now. One that is gone is lent during that import.
_MOVED = {
    "torchvision.transforms.functional_tensor": "torchvision.transforms.functional",  # gone in torchvision 0.17
    "scipy.ndimage.filters": "scipy.ndimage",  # to go in SciPy 2
}


def install() -> None:
    if os.environ.get("UDBM_PLUGIN_DISABLE", "0") in ("", "0") and _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)


class _Finder:
    """Stays on `sys.meta_path`, so a `find_spec` probe does not use it up."""

    @classmethod
    def find_spec(
        cls, name: str, path: "Sequence[str] | None" = None, target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        if name != "basicsr":
            return None
        folders: list[str] = []
        for finder in sys.meta_path:
            spec = finder.find_spec(name, path, target) if finder is not cls and hasattr(finder, "find_spec") else None
            if spec is None:
                continue
            if spec.origin is None:  # a folder of launchers is a namespace package, and must not hide an editable one
                folders += spec.submodule_search_locations or []
                continue
            # Restormer's and NAFNet's forks are also named basicsr, but have no registry.
            if os.path.exists(os.path.join(os.path.dirname(spec.origin), "utils", "registry.py")):
                _load_plugin_after(spec)
            return spec
        importing = sys._getframe(2).f_code.co_name == "_find_and_load_unlocked"  # a `find_spec` probe expects None
        if importing and all(map(_holds_only_launchers, folders)):
            from udbm_plugin.packages import MissingBasicSR

            raise MissingBasicSR
        return None


def _holds_only_launchers(folder: str) -> bool:
    return os.path.isdir(folder) and set(os.listdir(folder)) <= {"train.py", "test.py", "__pycache__"}


def _load_plugin_after(spec: "ModuleSpec") -> None:
    assert spec.loader is not None
    execute = spec.loader.exec_module

    def exec_module(module: "ModuleType") -> None:
        from importlib import import_module
        from importlib.util import find_spec

        gone = [old for old in _MOVED if old not in sys.modules and find_spec(old) is None]
        sys.modules.update({old: import_module(_MOVED[old]) for old in gone})
        try:
            execute(module)
        finally:
            for old in gone:
                del sys.modules[old]
        import_module("udbm_plugin.host.registration").register()

    spec.loader.exec_module = exec_module  # type: ignore[method-assign]
