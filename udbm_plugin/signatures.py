"""What a class or function takes, for the sections of options that are its arguments."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

from udbm_plugin.errors import UdbmError, suggest


def defaults(function: Callable[..., Any]) -> dict[str, Any]:
    """Those that a file can hold. Files record them, so that what they mean does not depend on later defaults."""
    parameters = inspect.signature(function).parameters.values()
    return {p.name: p.default for p in parameters if isinstance(p.default, str | int | float | tuple | list | None)}


def require_arguments(function: Callable[..., Any], keys: Iterable[str], supplied: Iterable[str] = ()) -> None:
    """Refuse the keys that `function` does not take, or that are `supplied` by the caller."""
    parameters = inspect.signature(function).parameters
    if not any(p.kind == p.VAR_KEYWORD for p in parameters.values()):
        known = parameters.keys() - set(supplied)
        if unknown := [f"unknown key '{key}'. {suggest(key, ['type', *known])}" for key in keys if key not in known]:
            raise UdbmError(" ".join(unknown))
