"""Looking a name up in one of BasicSR's registries, which imports BasicSR."""

from typing import Any, Literal

from udbm_plugin.errors import UdbmError, suggest


def registered(kind: Literal["arch", "dataset", "loss", "metric", "model"], name: str) -> Any:
    from basicsr.utils import registry

    known = dict(iter(getattr(registry, f"{kind.upper()}_REGISTRY")))
    found = known.get(name) or known.get(f"{name}_basicsr")  # BasicSR's suffix for names that other projects use
    if found is None:
        raise UdbmError(f"No {kind} named '{name}' is registered. {suggest(name, known)}")
    return found
