"""`history.json`: the settings and the data that trained each stretch of a run."""

import json
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from udbm_plugin import __version__
from udbm_plugin.data.dataset import AiODataset
from udbm_plugin.errors import UdbmError
from udbm_plugin.files import write_text
from udbm_plugin.sections import Opt

FORMAT = 1
FILE = "history.json"
_NOT_TRAINING = {
    "name",
    "path",
    "val",
    "logger",
    "dist_params",
    "num_gpu",
    "data_root",
    "io_backend",
    "datasets",
    "notes",
}
# Where the images are, and how they are fetched. What they are is in their fingerprints.
_NOT_DATA = (
    "name",
    "data_root",
    "dataroot",
    "io_backend",
    "meta_info",
    "num_worker",
    "pin_memory",
    "cache",
    "prefetch",
)
Stretch = dict[str, Any]


def _flat(values: dict[str, Any], prefix: str = "", without: tuple[str, ...] = ()) -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if prefix.endswith("tasks.") or not key.startswith(without):
            yield from _flat(value, f"{prefix}{key}.", without) if isinstance(value, dict) else [(prefix + key, value)]


def recipe(opt: Opt, dataset: Any, dtype: object) -> dict[str, Any]:
    """All that decides the weights. Settings at their defaults are left out, and so is any path."""
    options = opt.section.model_dump(mode="json", exclude_defaults=True, exclude=_NOT_TRAINING)
    data = opt.section.train_set.model_dump(mode="json", exclude_defaults=True)
    if isinstance(dataset, AiODataset):
        images = {f"images of {name}": source.fingerprint() for name, source in dataset.sources.items()}
    else:
        images = {"images": f"{len(dataset):,}"}
    found = {"manual_seed": opt["manual_seed"], "arithmetic": str(dtype), "udbm_plugin": __version__}
    return dict(_flat(options)) | dict(_flat(data, "datasets.train.", _NOT_DATA)) | images | found


def read(folder: Path, iteration: int) -> list[Stretch]:
    """The stretches that led to `iteration`. A run of release 0.1.0 has none."""
    try:
        record = json.loads((folder / FILE).read_bytes())
        if record["format"] > FORMAT:
            raise UdbmError(f"{folder / FILE} has format {record['format']}. Upgrade udbm_plugin to resume this run.")
        return [stretch for stretch in record["stretches"] if stretch["after_iteration"] < iteration]
    except FileNotFoundError:
        return []
    except (OSError, json.JSONDecodeError, UnicodeError, KeyError, TypeError) as error:
        raise UdbmError(f"{folder / FILE} is damaged. Restore it, or delete it to go on without it.") from error


def extended(stretches: list[Stretch], iteration: int, now: dict[str, Any], trains: bool) -> list[Stretch]:
    """With a new stretch if the run `trains` on in another way. Each change is logged."""
    before = stretches[-1]["recipe"] if stretches else now
    changes = [
        f"{key}: {before.get(key, 'not set')} → {now.get(key, 'not set')}"
        for key in sorted(before.keys() | now.keys())
        if before.get(key) != now.get(key)
    ]
    when = f"Changed after iteration {iteration:,}" if trains else "The run is finished, so this has no effect"
    for change in changes:
        logging.getLogger("basicsr").warning(f"{when}: {change}")
    is_new = trains and (changes or not stretches)
    return [*stretches, {"after_iteration": iteration, "changes": changes, "recipe": now}] if is_new else stretches


def write(folder: Path, stretches: list[Stretch]) -> None:
    write_text(folder / FILE, json.dumps({"format": FORMAT, "stretches": stretches}, indent=1, ensure_ascii=False))
