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
_ROLES = _TARGET_FOLDERS | {"input", "lq", "low", "blur", "blurry", "rain", "norain", "haze", "hazy", "snow", "noisy"}
_DIGIT = re.compile(r"\d")


@dataclass(frozen=True)
class Pairing:
    """Positions in the lists of inputs and targets."""

    pairs: list[tuple[int, int]]
    unpaired: list[int]
    ambiguous: dict[int, list[int]]


def _stem(name: str) -> str:
    return unicodedata.normalize("NFC", os.path.splitext(name)[0]).casefold()


def _shared_words(stems: list[str]) -> set[str]:
    """The words in every numbered name, such as `rain` or `hazy`. A stray `preview.png` has no say."""
    shared: set[str] | None = None
    for stem in [stem for stem in stems if _DIGIT.search(stem)] or stems:
        folders, _, file = stem.rpartition("/")
        words = {*_TOKEN.findall(file), *_ROLES.intersection(_TOKEN.findall(folders))}
        shared = {word for word in words if not word.isdigit()} if shared is None else shared & words
        if not shared:
            break
    return shared or set()


def _without(words: set[str], stems: list[str]) -> list[str]:
    """Drop these words, the punctuation and the leading zeros of numbers."""
    return [
        "_".join([token.lstrip("0") or "0" for token in _TOKEN.findall(stem) if token not in words]) for stem in stems
    ]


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
    """The rules, strictest first."""
    yield _match(inputs, targets, _itself)
    ours, theirs = _shared_words(inputs), _shared_words(targets)
    ours, theirs = ours - theirs, theirs - ours
    # One word may mark each side. Beyond that, indoor_hazy and outdoor_GT are more likely two different sets.
    marked = max(len(ours), len(theirs)) <= 1 or len((ours | theirs) - _ROLES) <= 1
    reduced = (_without(ours, inputs), _without(theirs, targets)) if marked else None
    if reduced is not None:
        yield _match(*reduced, _itself)
    yield _match(inputs, targets, _beginnings)
    if reduced is not None:
        yield _match(*reduced, _beginnings)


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
    best: Pairing | None = None
    stricter: dict[int, int] = {}
    for attempt in _attempts(inputs, targets):
        for position, target in attempt.pairs:
            if stricter.setdefault(position, target) != target:  # two rules disagree
                attempt.ambiguous[position] = [stricter[position], target]
        attempt.pairs[:] = [pair for pair in attempt.pairs if pair[0] not in attempt.ambiguous]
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
