"""Finding each input's target by name. One rule must fit the whole set, so a missing file cannot shift the others."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from udbm_plugin.errors import UdbmError

_TOKEN = re.compile(r"x\d$|\d+|[^\W\d_]+")  # "x2" at the end is Rain100's suffix, not a number
_SEPARATOR = re.compile(r"[-_ ](?=[^/]*$)")
_TARGET_FOLDERS = {"gt", "sharp", "target", "targets", "high", "clear", "clean", "hq", "groundtruth"}


@dataclass(frozen=True)
class Pairing:
    """Positions in the lists of inputs and targets."""

    pairs: list[tuple[int, int]]
    unpaired: list[int]
    ambiguous: dict[int, list[int]]


def _stem(name: str) -> str:
    return unicodedata.normalize("NFC", os.path.splitext(name)[0]).casefold()


def _without_shared_words(stems: list[str]) -> list[str]:
    """Drop the words that every name has, such as `rain` or `hazy`, and the leading zeros of numbers."""
    shared = {word for word in _TOKEN.findall(stems[0]) if not word.isdigit()}
    for stem in stems:
        if shared:
            shared.intersection_update(_TOKEN.findall(stem))

    def reduce(stem: str) -> str:
        tokens = (token for token in _TOKEN.findall(stem) if token not in shared)
        return "_".join(token.lstrip("0") or "0" for token in tokens)

    return [reduce(stem) for stem in stems]


def _itself(key: str) -> Iterable[str]:
    return (key,)


def _beginnings(key: str) -> Iterable[str]:
    """0001_0.8_0.2 gives 0001 and 0001_0.8."""
    return (key[: match.start()] for match in _SEPARATOR.finditer(key))


def _match(inputs: list[str], targets: list[str], candidates: Callable[[str], Iterable[str]]) -> Pairing:
    by_key = defaultdict(list)
    for position, key in enumerate(targets):
        if key:
            by_key[key].append(position)
    result = Pairing([], [], {})
    for position, key in enumerate(inputs):
        found = [target for candidate in candidates(key) for target in by_key.get(candidate, ())]
        if len(found) == 1:
            result.pairs.append((position, found[0]))
        elif found:
            result.ambiguous[position] = found
        else:
            result.unpaired.append(position)
    return result


def _attempts(inputs: list[str], targets: list[str]) -> Iterator[Pairing]:
    yield _match(inputs, targets, _itself)
    yield _match(inputs, targets, _beginnings)
    inputs, targets = _without_shared_words(inputs), _without_shared_words(targets)
    yield _match(inputs, targets, _itself)
    yield _match(inputs, targets, _beginnings)


def pair_names(inputs: list[str], targets: list[str], pair_by: str | None = None) -> Pairing:
    """Pair by the first rule that finds a target for every input, or else by the one that comes closest.

    `pair_by` replaces the rules with a regular expression: names pair when its groups capture the same text.
    """
    inputs, targets = [_stem(name) for name in inputs], [_stem(name) for name in targets]
    if pair_by is not None:
        regex = re.compile(pair_by, re.IGNORECASE)

        def key(stem: str) -> str:
            match = regex.search(stem)
            return "/".join(filter(None, match.groups() or [match[0]])) if match else ""

        return _match([key(stem) for stem in inputs], [key(stem) for stem in targets], _itself)
    best = None
    for attempt in _attempts(inputs, targets):
        if best is None or len(attempt.unpaired) < len(best.unpaired):
            best = attempt
        if not best.unpaired:
            break
    assert best is not None
    return best


def split_scenes(names: list[str], folder: object) -> tuple[dict[str, str], dict[str, str]]:
    """Split one tree of `scene/blur/1.png` and `scene/sharp/1.png` into inputs and targets, with names to pair by."""
    roles: dict[str, dict[str, str]] = defaultdict(dict)
    for name in names:
        *scene, role, file = ["", *name.split("/")]
        roles[role.casefold()][name] = "/".join([*scene, file])
    targets = roles.keys() & _TARGET_FOLDERS
    if len(roles) != 2 or len(targets) != 1:
        raise UdbmError(
            f"{folder} is given for both inputs and targets, and its subfolders ({', '.join(sorted(roles)[:6])}) do "
            f"not say which is which. Name each side with a pattern, such as {folder}/*/blur and {folder}/*/sharp."
        )
    target = roles.pop(targets.pop())
    return roles.popitem()[1], target
