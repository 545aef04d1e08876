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

# Removed from torchvision 0.17, yet BasicSR 1.4.2 imports `rgb_to_grayscale` from it.
_REMOVED = "torchvision.transforms.functional_tensor"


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
        for finder in sys.meta_path:
            spec = finder.find_spec(name, path, target) if finder is not cls and hasattr(finder, "find_spec") else None
            if spec is None or spec.origin is None:
                continue  # a folder of launchers is a namespace package, and must not hide an editable BasicSR
            # Restormer's and NAFNet's forks are also named basicsr, but have no registry.
            if os.path.exists(os.path.join(os.path.dirname(spec.origin), "utils", "registry.py")):
                _load_plugin_after(spec)
            return spec
        return None


def _load_plugin_after(spec: "ModuleSpec") -> None:
    assert spec.loader is not None
    execute = spec.loader.exec_module

    def exec_module(module: "ModuleType") -> None:
        from importlib import import_module
        from importlib.util import find_spec

        removed = _REMOVED not in sys.modules and find_spec(_REMOVED) is None
        if removed:
            sys.modules[_REMOVED] = import_module("torchvision.transforms.functional")
        try:
            execute(module)
        finally:
            if removed:
                del sys.modules[_REMOVED]
        import_module("udbm_plugin.host.registration").register()

    spec.loader.exec_module = exec_module  # type: ignore[method-assign]
