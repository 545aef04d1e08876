"""From checked options to `opt`, the dict that BasicSR's scripts and builders pass around."""

import copy
import secrets
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from udbm_plugin import distributed
from udbm_plugin.config.loading import check_options, load_options
from udbm_plugin.config.schema import HostOptions, Options
from udbm_plugin.data.options import MixedSet, ScoredSet
from udbm_plugin.errors import UdbmError
from udbm_plugin.files import user_path
from udbm_plugin.gpus import gpu_trouble
from udbm_plugin.networks.checkpoint import read_checkpoint, read_torch_file
from udbm_plugin.sections import Opt

# What BasicSR adds to a file's keys.
_RUN_KEYS = ("is_train", "dist", "rank", "world_size", "auto_resume", "root_path")
_RUN_PATHS = ("models", "training_states", "log", "visualization")


def load_opt(path: str | Path, overrides: Sequence[str] = (), is_train: bool = True) -> Opt:
    """An options file as `build_model` and `build_dataset` take it. `overrides` are as for `--force_yml`."""
    options = load_options(Path(path), overrides, is_train)
    return make_opt(options, run_folder(options, is_train, Path.cwd()), is_train)


def checked_opt(opt: dict[str, Any]) -> Opt:
    """`opt` itself if we made it. One that a script wrote or edited is checked and completed as a file is."""
    if isinstance(opt, Opt) and not opt.edited():
        return opt
    if isinstance(opt, Opt) and (
        spread := opt.edited() & {"name", "manual_seed", "data_root", "io_backend", "white_level"}
    ):
        raise UdbmError(f"Other keys follow from {', '.join(sorted(spread))}. Change that in load_opt's `overrides`.")
    raw = copy.deepcopy({"datasets": {}, **{key: value for key, value in opt.items() if key not in _RUN_KEYS}})
    paths = raw.get("path") or {}
    raw["path"] = {key: value for key, value in paths.items() if key not in _RUN_PATHS}
    is_train = opt.get("is_train", "train" in raw["datasets"])
    options = check_options(raw, "the model's opt", is_train or None)
    folder = Path(paths["log"]) if "log" in paths else run_folder(options, is_train, Path.cwd())
    return make_opt(options, folder, is_train)


def run_folder(options: Options | HostOptions, is_train: bool, home: Path) -> Path:
    """A relative folder counts from `home`, so that resuming does not depend on the working folder."""
    kind = "experiments" if is_train else "results"
    return home / user_path(dict(options.path).get(f"{kind}_root") or kind) / options.name


def count_gpus(options: Options | HostOptions, is_train: bool) -> int:
    """A card that torch cannot use stops training, which would take weeks on the CPU. Scoring goes on there."""
    if options.num_gpu == 0:
        return 0
    if trouble := gpu_trouble():
        if is_train:
            raise UdbmError(f'{trouble} To train on the CPU, set num_gpu: 0 or CUDA_VISIBLE_DEVICES="".')
        warnings.warn(f"Running on the CPU. {trouble}", stacklevel=1)
        return 0
    return torch.cuda.device_count() if options.num_gpu == "auto" else min(options.num_gpu, torch.cuda.device_count())


def make_opt(options: Options | HostOptions, folder: Path, is_train: bool, state: Path | None = None) -> Opt:
    """`state` is the one to resume from, if that is not the options' own. It gives the seed if they do not."""
    seed, resumed = options.manual_seed, state or dict(options.path).get("resume_state")
    if seed is None and is_train and resumed:
        seed = read_torch_file(Path(resumed), lazy=True).get("seed")
    seed = distributed.gather(secrets.randbelow(2**31) if seed is None else seed)[0]
    opt = options.model_dump()
    opt.update(is_train=is_train, manual_seed=seed, num_gpu=count_gpus(options, is_train))
    opt.update(dist=distributed.started(), rank=distributed.rank(), world_size=distributed.world_size())
    paths = {"log": folder, "visualization": folder / "visualization"}
    if is_train:
        paths |= {"experiments_root": folder, "models": folder / "models"}
        paths |= {"training_states": folder / "training_states"} | ({"resume_state": state} if state else {})
    else:
        paths |= {"results_root": folder}
    opt["path"] |= {key: str(path) for key, path in paths.items()}
    if is_train and "debug" in options.name:
        opt["logger"] |= {"print_freq": 1, "save_checkpoint_freq": 8}
        if opt.get("val"):
            opt["val"]["val_freq"] = 8
    follows = any(isinstance(s, ScoredSet) for s in options.datasets.values())
    trained = _as_trained(options) if follows and isinstance(options, Options) else None
    for key, entry in options.datasets.items():
        # The CUDA prefetcher needs a GPU, and reuses memory safely only if every step waits for the device.
        if key == "train" and (isinstance(options, Options) or not opt["num_gpu"]):
            entry = entry.model_copy(update={"prefetch_mode": None})
        if isinstance(entry, MixedSet):
            entry = entry.model_copy(update={"seed": seed})
        elif isinstance(entry, ScoredSet) and trained is not None:
            entry = entry.for_model(*trained)
        opt["datasets"][key] = Opt(entry)
    return Opt(options, opt)


def _as_trained(options: Options) -> tuple[bool, Sequence[int]]:
    """Whether the model's low-light inputs were equalised, and its white levels."""
    if "train" in options.datasets:
        return options.train_set.equalizes, options.train_set.white_levels()
    weights = options.path.pretrain_network_g
    spec = read_checkpoint(weights, lazy=True).spec if weights else None
    return (spec.equalize, spec.white_levels) if spec else (False, ())
