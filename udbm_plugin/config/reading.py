"""From a YAML file and `--force_yml` to one plain dict, without running any code."""

import itertools
import re
from collections.abc import Iterator, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

import yaml

from udbm_plugin.errors import UdbmError
from udbm_plugin.files import shipped_options

_TEXT_KEYS = ("name", "task", "suffix", "data_root")  # `name: 001` is not the number 1
_SAME_KEYS = ("optim_g", "optim_u", "io_backend")  # whatever their type
_MAX_VALUES = 100_000  # with every alias expanded
_MAX_EACH = 200
_MAX_BYTES = 1 << 20
_MAX_FILES = 64  # a file and its bases, each counted as often as it is named
_STR, _NULL = "tag:yaml.org,2002:str", "tag:yaml.org,2002:null"


class _Loader(yaml.SafeLoader):
    def compose_document(self) -> Any:
        """Count before anything is built, since a few lines of aliases can expand without end."""
        root = super().compose_document()
        pending, count = [root], 0
        while pending:
            node, count = pending.pop(), count + 1
            if count + len(pending) > _MAX_VALUES:
                raise RecursionError
            if isinstance(node, yaml.CollectionNode):
                pending += [part for item in node.value for part in (item if isinstance(item, tuple) else [item])]
        return root

    def construct_number(self, node: Any) -> Any:
        """YAML 1.1 reads 025 as octal, and 1:30 as minutes and seconds."""
        if ":" in node.value:
            return node.value
        if node.tag.endswith("float"):
            return self.construct_yaml_float(node)
        return int(node.value) if re.fullmatch(r"[-+]?\d+", node.value) else self.construct_yaml_int(node)

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, value in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"'{key.value}' is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
                key.tag = _STR
                if key.value in _TEXT_KEYS and isinstance(value, yaml.ScalarNode) and value.tag != _NULL:
                    value.tag = _STR if value.tag.endswith((":int", ":float", ":bool", ":timestamp")) else value.tag
        return node


# YAML 1.1 takes 1e-4 for text.
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), "-+.0123456789"
)
_Loader.add_implicit_resolver("tag:yaml.org,2002:int", re.compile(r"[-+]?\d+$"), "-+0")
_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_number)
_Loader.add_constructor("tag:yaml.org,2002:float", _Loader.construct_number)
_Loader.add_constructor("tag:yaml.org,2002:python/tuple", lambda loader, node: loader.construct_sequence(node, True))  # type: ignore[arg-type]


def _read(path: Path) -> bytes:
    with path.open("rb") as file:
        content = file.read(_MAX_BYTES + 1)
    if len(content) > _MAX_BYTES:
        raise UdbmError(f"{path} is over 1 MiB, which no options file is. Give a .yml file.")
    return content


def names_ours(path: Path, overrides: Sequence[str], names: Sequence[str]) -> bool:
    """Whether a run has a `base`, or uses one of `names`. This only scans the file, and never fails."""
    if any(entry.partition("=")[2].strip() in names for entry in overrides):
        return True
    try:
        content = _read(path)
    except (OSError, UdbmError):
        return path.name.startswith("udbm")
    try:
        root = yaml.compose(content, yaml.SafeLoader)
        scalars = {event.value for event in yaml.parse(content, yaml.SafeLoader) if isinstance(event, yaml.ScalarEvent)}
    except (yaml.YAMLError, RecursionError):
        return re.search("|".join([*names, "^base:"]).encode(), content, re.MULTILINE) is not None
    bases = [value for key, value in root.value if key.value == "base"] if isinstance(root, yaml.MappingNode) else []
    files = [item for base in bases for item in (base.value if isinstance(base, yaml.SequenceNode) else [base])]
    return any(isinstance(file, yaml.ScalarNode) and file.value for file in files) or not scalars.isdisjoint(names)


def _parse(text: bytes | str, origin: object) -> Any:
    def unshare(value: Any) -> Any:
        """Copy what aliases share, so that overriding one place leaves the others alone."""
        if isinstance(value, dict):
            return {key: unshare(item) for key, item in value.items()}
        return [unshare(item) for item in value] if isinstance(value, list) else value

    try:
        return unshare(yaml.load(text, _Loader))
    except yaml.reader.ReaderError as error:
        raise UdbmError(
            f"{origin} is not UTF-8 text ({error.reason} at byte {error.position}). Save it as UTF-8."
        ) from error
    except (yaml.YAMLError, ValueError) as error:
        remedy = "Options hold plain values only." if "python/" in str(error) else "Correct that line."
        raise UdbmError(f"Cannot read {origin}: {error}\n{remedy}") from error
    except RecursionError as error:
        raise UdbmError(
            f"{origin} is nested too deeply, or expands to over {_MAX_VALUES:,} values. Simplify it."
        ) from error


def _expand(section: Any) -> Any:
    """An entry whose key holds `{}` stands for one entry for each name in its `each`, with `{}` filled in."""
    if not isinstance(section, dict):
        return section
    expanded: dict[Any, Any] = {}
    for key, value in section.items():
        if "{}" in str(key) and isinstance(value, dict) and isinstance(value.get("each"), list):
            if len(expanded) + len(value["each"]) > _MAX_EACH:
                raise UdbmError(f"{key}: with `each`, a section can have {_MAX_EACH} entries at most. Shorten it.")
            for name in value["each"]:
                entry = {k: _fill(v, name) for k, v in value.items() if k != "each"}
                expanded[key.replace("{}", str(name))] = entry
        else:
            expanded[key] = _expand(value)
    return expanded


def _fill(value: Any, name: object) -> Any:
    return name if value == "{}" else value.replace("{}", str(name)) if isinstance(value, str) else deepcopy(value)


def _merge(base: Any, changes: Any, name: str = "") -> Any:
    """Mappings merge key by key, and `~` removes one. Anything else is replaced, as is a mapping of another `type`."""
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    if "type" in base and changes.get("type", base["type"]) != base["type"] and name not in _SAME_KEYS:
        return changes
    merged = {**base, **{key: _merge(base.get(key), value, key) for key, value in changes.items()}}
    return {key: value for key, value in merged.items() if value is not None or not isinstance(base.get(key), dict)}


def read_options(path: Path, children: tuple[Path, ...] = (), files: Iterator[int] | None = None) -> dict[str, Any]:
    """The file's content, laid over the files that its `base` names."""
    files = files or itertools.count(1)
    if next(files) > _MAX_FILES:
        raise UdbmError(f"{children[0]} and its bases name over {_MAX_FILES} files. Name each base once.")
    if path.resolve() in children:
        raise UdbmError(f"{path} is its own base. Rename it, or remove it from `base`.")
    try:
        content = _expand(_parse(_read(path), path))
    except OSError as error:
        raise UdbmError(f"Cannot read {path}: {error.strerror}. `udbm init` writes the shipped options.") from error
    if not isinstance(content, dict):
        raise UdbmError(f"{path} holds no options. Start from a file that `udbm init` writes.")
    bases = content.pop("base", None) or []
    merged: dict[str, Any] = {}
    for name in map(str, bases if isinstance(bases, list) else [bases]):
        beside, shipped = path.parent / name, shipped_options() / name
        found = shipped if not beside.exists() and shipped.exists() else beside
        merged = _merge(merged, read_options(found, (*children, path.resolve()), files))
    # Keys that start with _ or x- are a place to keep anchors.
    return {key: value for key, value in _merge(merged, content).items() if not str(key).startswith(("_", "x-"))}


def _override_value(key: str, text: str, entry: str) -> Any:
    if text.startswith(("[", "{", "!!", "'", '"')):
        return _parse(text, f"--force_yml {entry}")
    if not text:
        raise UdbmError(
            f"--force_yml {entry} has no value. Is a shell variable unset? For the default, write '{entry}~'."
        )
    if text.lower() in ("~", "none", "null"):
        return None
    plain = key not in _TEXT_KEYS and re.fullmatch(r"[\w.+-]+", text) and text != "-"
    return _parse(text, f"--force_yml {entry}") if plain else text


def apply_overrides(options: dict[str, Any], overrides: Sequence[str]) -> list[tuple[list[str], list[str]]]:
    """Apply `a:b=value` entries. Returns the path of each key that this added, with the keys beside it."""
    added = []
    for entry in overrides:
        path, equals, text = entry.partition("=")
        keys = [key.strip() for key in path.split(":")]
        if not equals or not all(keys):
            raise UdbmError(f"--force_yml takes entries such as train:total_iter=1000, not '{entry}'.")
        section = options
        for depth, key in enumerate(keys, 1):
            if key not in section:
                added.append((keys[:depth], list(section)))
            if depth == len(keys):
                was_section, section[key] = (
                    isinstance(section.get(key), dict),
                    _override_value(key, text.strip(), entry),
                )
                if was_section and section[key] is None:
                    del section[key]
                break
            if section.get(key) is None:
                section[key] = {}
            elif not isinstance(section[key], dict):
                raise UdbmError(f"--force_yml {entry}: '{key}' is a value, not a section. Set it whole.")
            section = section[key]
    return added
