"""The error that users are meant to read."""

import difflib
from collections.abc import Iterable, Sequence


class UdbmError(ValueError):
    """Bad input. The message names the cause and the remedy, so commands print it without a traceback."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest of `choices`, or all of them if none is near."""
    names = {choice.casefold(): choice for choice in choices}
    near = difflib.get_close_matches(word.casefold(), names, n=1)
    return f"Did you mean '{names[near[0]]}'?" if near else f"Choose from: {', '.join(sorted(names.values()))}."


def some(names: Sequence[str], limit: int = 5) -> str:
    """The first few of `names`, and how many more there are."""
    return ", ".join(names[:limit]) + (f" and {len(names) - limit:,} more" if len(names) > limit else "")
