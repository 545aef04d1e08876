"""Looking a name up in one of BasicSR's registries."""

import sys
from collections.abc import Container
from typing import Any, Literal

from udbm_plugin.errors import UdbmError, suggest
from udbm_plugin.extensions import ADVICE, load_extensions

Kind = Literal["arch", "dataset", "loss", "metric", "model"]


def registry(kind: Kind) -> dict[str, Any]:
    """Every name of that kind. This imports BasicSR, which takes seconds."""
    from basicsr.utils import registry as registries

    load_extensions()
    return dict(iter(getattr(registries, f"{kind.upper()}_REGISTRY")))


def lookup(kind: Kind, name: str, ours: Container[str] = ()) -> Any:
    """What is registered as `name`, or None. Nothing has replaced a name of `ours` while BasicSR is not imported."""
    load_extensions()
    if name in ours and "basicsr.utils.registry" not in sys.modules:
        return None
    known = registry(kind)
    return known.get(name) or known.get(f"{name}_basicsr")  # BasicSR's suffix for names that other projects use


def require_registered(kind: Kind, name: str) -> None:
    if lookup(kind, name) is None:
        raise UdbmError(f"No {kind} named '{name}' is registered. {suggest(name, registry(kind))} {ADVICE}")


def registered(kind: Kind, name: str) -> Any:
    require_registered(kind, name)
    return lookup(kind, name)
