"""Building a run's datasets and its training loader, with errors that name the key at fault."""

import logging
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from basicsr.data import build_dataset

from udbm_plugin.config.schema import Options
from udbm_plugin.data.batches import Batches
from udbm_plugin.data.dataset import AiODataset
from udbm_plugin.data.loader import TrainLoader
from udbm_plugin.errors import UdbmError
from udbm_plugin.host.idle_keys import require_read
from udbm_plugin.sections import Opt

logger = logging.getLogger("basicsr")


def _dataset(opt: Opt, key: str) -> Any:
    entry = opt["datasets"][key]
    require_read(key, opt)
    try:
        dataset = build_dataset(entry)
    except (OSError, AssertionError, KeyError) as error:  # from a dataset of BasicSR's
        message = f"datasets.{key}: {entry['type']} failed with {error!r}. Check its keys and paths."
        raise UdbmError(message) from error
    except UdbmError as error:
        raise UdbmError(f"datasets.{key}: {error}") from error
    vars(dataset).setdefault("opt", entry)  # where BasicSR's models look for a set's name
    if isinstance(dataset, AiODataset):
        dataset.probe()
        for line in dataset.describe():
            logger.info(f"datasets.{key}: {line}")
    return dataset


def train_loader(opt: Opt, phases: Sequence[Batches], iterations: Iterable[int]) -> TrainLoader:
    dataset = _dataset(opt, "train")
    period = dataset.mix.cycle.period if isinstance(dataset, AiODataset) and dataset.mix else 1
    for size in sorted({phase.size for phase in phases if phase.size % period}):
        logger.warning(f"The batch of {size} is no multiple of {period}, so the task ratio holds only across batches.")
    device, ours = torch.device("cuda" if opt["num_gpu"] else "cpu"), isinstance(opt.section, Options)
    mixup = opt.section.train.mixup if ours else None
    return TrainLoader(dataset, opt.section.train_set, phases, mixup, iterations, opt["manual_seed"], device, ours)


def scored_sets(opt: Opt) -> dict[str, Any]:
    """Those that are there, by name."""
    sets, absent = {}, []
    for key, entry in opt.section.scored_sets.items():
        if entry.absent:
            absent.append(entry.source(entry).locations[0].folder)
            logger.warning(f"The set {entry.name} is missing: {absent[-1]} does not exist.")
        else:
            sets[entry.name] = _dataset(opt, key)
    if not sets and not opt["is_train"]:
        raise UdbmError(f"None of the test sets exists. The first should be in {absent[0]}. Set data_root.")
    return sets
