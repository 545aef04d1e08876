"""What a class or function takes, for the sections of options that are its arguments."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from udbm_plugin.errors import UdbmError, suggest


def defaults(function: Callable[..., Any]) -> dict[str, Any]:
    """Those that a file can hold. Files record them, so that what they mean does not depend on later defaults."""
    parameters = inspect.signature(function).parameters.values()
    return {p.name: p.default for p in parameters if isinstance(p.default, str | int | float | tuple | list | None)}


def require_arguments(function: Callable[..., Any], given: Mapping[str, Any], supplied: Iterable[str] = ()) -> None:
    """Refuse keys that `function` does not take or that the caller `supplied`, and values unlike their defaults."""
    parameters, usual = inspect.signature(function).parameters, defaults(function)
    known, takes_any = parameters.keys() - set(supplied), any(p.kind == p.VAR_KEYWORD for p in parameters.values())
    problems = []
    for key, value in given.items():
        default = usual.get(key)
        if key not in known and not takes_any:
            problems.append(f"unknown key '{key}'. {suggest(key, ['type', *known])}")
        elif isinstance(default, bool) and isinstance(value, str):  # any text would count as true
            problems.append(f"{key} must be true or false, not '{value}'.")
        elif type(default) in (int, float) and isinstance(value, bool | str):
            problems.append(f"{key} must be a number, not {value!r}.")
    if problems:
        raise UdbmError(" ".join(problems))
