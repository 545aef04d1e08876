"""From a file and its overrides to checked options, with every mistake reported at once."""

import difflib
import logging
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import reduce
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from udbm_plugin.config.forks import translate
from udbm_plugin.config.reading import apply_overrides, read_options
from udbm_plugin.config.schema import MODELS, HostOptions, Options, schema_for
from udbm_plugin.config.splitting import with_splits
from udbm_plugin.data.options import DATASET, OurSet, entry_schema
from udbm_plugin.errors import UdbmError, suggest
from udbm_plugin.files import user_path
from udbm_plugin.registries import lookup, require_registered

_NUMBER = (int, float)


def load_options(
    path: Path, overrides: Sequence[str] = (), is_train: bool | None = None, home: Path | None = None
) -> Options | HostOptions:
    """`is_train` adds the checks for train.py or test.py. Relative paths not found here are tried in `home`."""
    raw = read_options(path)
    added = apply_overrides(raw, overrides)
    if home is not None:
        _anchor_paths(raw, home)
    for line in translate(raw):
        logging.getLogger("basicsr").info(line)
    return check_options(raw, f"{path} or --force_yml", is_train, added)


def check_options(
    raw: dict[str, Any], origin: str, is_train: bool | None, added: Sequence[tuple[list[str], list[str]]] = ()
) -> Options | HostOptions:
    """`added` holds the keys that overrides added, each with the keys beside it."""
    problems = list(_drop_null_entries(raw))
    _fill_datasets(raw)
    schema = schema_for(str(raw.get("model_type")))
    problems += [*_near_misses(raw, added, schema is not None), *_conflicts(raw, is_train, schema)]
    try:
        options = (schema or HostOptions).model_validate(raw)
    except ValidationError as error:
        by_place: dict[str, str] = {}
        for item in error.errors():  # a union adds its members' names to the place, and one message is enough
            parts = (str(p) for p in item["loc"] if p not in ("bool", "constrained-int") and "[" not in str(p))
            by_place.setdefault(".".join(parts), item["msg"].removeprefix("Value error, "))
        problems = [f"{place}: {message}".removeprefix(": ") for place, message in by_place.items()] + problems
    if problems:
        raise UdbmError(f"Correct these options, in {origin}:\n" + "\n".join(f"  {p}" for p in problems))
    return with_splits(options)


def _is_ours(entry: dict[str, Any]) -> bool:
    return issubclass(entry_schema(entry), OurSet)


def _section(raw: dict[str, Any], key: str) -> dict[str, Any]:
    return raw[key] if isinstance(raw.get(key), dict) else {}


def _anchor_paths(raw: dict[str, Any], home: Path) -> None:
    """Expand `~`, and let a run that is resumed from another working folder find its inputs."""
    stock = [e for e in _section(raw, "datasets").values() if isinstance(e, dict) and not _is_ours(e)]
    places = [(raw, "data_root"), *((entry, key) for entry in stock for key in ("dataroot_lq", "dataroot_gt"))]
    paths = _section(raw, "path")
    places += [(paths, key) for key in paths if key.startswith("pretrain_network") or key == "resume_state"]
    for section, key in places:
        if isinstance(section.get(key), str):
            given = user_path(section[key])
            section[key] = str(home / given if not os.path.exists(given) and os.path.exists(home / given) else given)


def _drop_null_entries(raw: dict[str, Any]) -> Iterator[str]:
    """`~` has removed the entries that it named. One that is still here named nothing."""
    for path in ("datasets", "datasets.train.tasks", "train.losses", "train.parts", "val.metrics"):
        entries = reduce(_section, path.split("."), raw)
        for key in [key for key, entry in entries.items() if entry is None]:
            del entries[key]
            yield f"{path}.{key}: there is no such entry to remove. {suggest(key, entries)}"


def _fill_datasets(raw: dict[str, Any]) -> None:
    """Give each entry its phase and what it inherits from the top level."""
    for key, entry in _section(raw, "datasets").items():
        if isinstance(entry, dict):
            entry.update(phase=key.split("_")[0], scale=raw.get("scale") or 1)
            entry.setdefault("name", key)
            if _is_ours(entry):
                for inherited in ("data_root", "io_backend", "white_level"):
                    if entry.get(inherited) is None:
                        entry[inherited] = raw.get(inherited)


def _near_misses(raw: dict[str, Any], added: Sequence[tuple[list[str], list[str]]], ours: bool) -> Iterator[str]:
    """Likely typos in overrides of sections whose keys the schema cannot know."""
    for keys, siblings in added:
        in_entry = keys[0] == "datasets" and len(keys) > 2
        if not (_is_ours(_section(_section(raw, "datasets"), keys[1])) if in_entry else ours):
            near = difflib.get_close_matches(keys[-1], siblings, n=1, cutoff=0.85)
            if near and not re.search(r"_(lq|gt|\d+|[a-z])$", keys[-1]):  # dataroot_lq beside dataroot_gt is no typo
                yield f"{'.'.join(keys)}: the file has no such key. Did you mean '{near[0]}'?"


def _conflicts(raw: dict[str, Any], is_train: bool | None, schema: type[Options] | None) -> Iterator[str]:
    """Checks across sections. They read the raw values, so that they are reported beside the schema's errors."""
    datasets = {key: entry for key, entry in _section(raw, "datasets").items() if isinstance(entry, dict)}
    names = Counter(str(entry["name"]).casefold() for key, entry in datasets.items() if key != "train")
    yield from (f"datasets: two sets are named '{name}'. Rename one." for name, count in names.items() if count > 1)
    model = str(raw.get("model_type"))
    near = difflib.get_close_matches(model, MODELS, n=1, cutoff=0.85)
    if near and schema is None and lookup("model", model) is None:
        yield f"model_type: there is no such model. Did you mean '{near[0]}'?"
    for key, entry in datasets.items():
        if entry.get("type") not in (None, DATASET):
            try:
                require_registered("dataset", str(entry["type"]))
            except UdbmError as error:
                yield f"datasets.{key}.type: {error}"
    log = _section(raw, "logger")
    if is_train and _section(log, "wandb").get("project"):
        if not log.get("use_tb_logger"):
            yield "logger.wandb: it mirrors TensorBoard, so set logger.use_tb_logger too."
        if find_spec("wandb") is None:
            yield "logger.wandb: wandb is not installed. Run `pip install wandb`, or set this to ~."
    if is_train:
        if "train" not in datasets or raw.get("train") is None:
            yield "train.py needs `train` and `datasets.train`. Is this a file for test.py?"
        else:
            strays = (key for key, entry in datasets.items() if key != "train" and entry["phase"] != "val")
            yield from (f"datasets.{key}: in training, the entries are `train`, `val` and `val_*`." for key in strays)
    elif is_train is not None and ("train" in datasets or not datasets):
        yield "test.py needs test sets and no `datasets.train`. Use a test file, such as udbm_aio_test.yml."
    if schema is None:
        return
    metrics = list(_section(_section(raw, "val"), "metrics"))
    for key, entry in datasets.items():
        for name in entry["metrics"] if isinstance(entry.get("metrics"), list) else []:
            if name not in metrics:
                yield f"datasets.{key}.metrics: '{name}' is not in val.metrics. {suggest(str(name), metrics)}"
    train, paths = _section(raw, "train"), _section(raw, "path")
    total, estimator, cap = (train.get(key) or 0 for key in ("total_iter", "estimator_iter", "cap_iter"))
    if not schema.is_bridge:
        given = {key: raw.get(key) for key in ("network_u", "bridge")}
        given |= {"train.estimator_iter": estimator, "path.pretrain_network_u": paths.get("pretrain_network_u")}
        yield from (f"{key}: RestorationModel has no estimator or bridge. Set it to ~." for key in given if given[key])
    elif total and all(isinstance(value, _NUMBER) for value in (total, estimator, cap)):
        if estimator > total:
            yield f"train.estimator_iter: {estimator:,} is more than total_iter, {total:,}, which counts both stages."
        if cap > estimator:
            yield f"train.cap_iter: {cap:,} is more than estimator_iter, {estimator:,}, which includes it."
