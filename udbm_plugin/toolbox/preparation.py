"""Everything that can fail before the first iteration: options, data and weights. It writes nothing."""

import argparse
import secrets
from dataclasses import dataclass, field
from logging import INFO, WARNING
from pathlib import Path
from typing import Any

import torch

from udbm_plugin.errors import UdbmError
from udbm_plugin.registries import registered
from udbm_plugin.toolbox import distributed
from udbm_plugin.toolbox.datasets import AiODataset
from udbm_plugin.toolbox.loader import Batches, TrainLoader
from udbm_plugin.toolbox.options.datasets import ScoredSet
from udbm_plugin.toolbox.options.loading import load_options
from udbm_plugin.toolbox.options.schema import HostOptions, Options
from udbm_plugin.toolbox.training.states import Resumption, RunFolder, find_resumption


@dataclass
class Prepared:
    options: Options | HostOptions
    opt: dict[str, Any]
    """The options as BasicSR's pipelines expect them."""
    folder: RunFolder
    board_root: Path
    """The folder that gets `tb_logger`."""
    resumed: Resumption | None
    model: Any = None
    """One of our models. BasicSR builds its own later."""
    start: int = 0
    loader: TrainLoader | None = None
    sets: dict[str, Any] = field(default_factory=dict)
    """The validation or test datasets by key. A missing one is None."""
    notes: list[tuple[int, str]] = field(default_factory=list)
    """Lines for the log, which does not exist yet."""


def prepare(args: argparse.Namespace, home: Path, is_train: bool) -> Prepared:
    from basicsr.utils import set_random_seed

    options = load_options(Path(args.opt), args.force_yml, is_train, home)
    model_class = registered("model", options.model_type)
    gpus = torch.cuda.device_count() if options.num_gpu == "auto" else min(options.num_gpu, torch.cuda.device_count())
    distributed.start(args.launcher, options.dist_params, cuda=gpus > 0)
    opt = _host_options(options, args, home, is_train, gpus)
    folder, ours = RunFolder(Path(opt["path"]["log"])), isinstance(options, Options)
    resumed = find_resumption(folder, opt["path"].get("resume_state"), args.auto_resume, ours) if is_train else None
    seed = resumed.state.get("seed") if resumed and options.manual_seed is None else options.manual_seed
    opt["manual_seed"] = distributed.gather(secrets.randbelow(2**31) if seed is None else seed)[0]
    set_random_seed(opt["manual_seed"] + opt["rank"])

    board_root = home if folder.root.parent == home / "experiments" else folder.root.parent
    run = Prepared(options, opt, folder, board_root, resumed, start=resumed.state["iter"] if resumed else 0)
    run.notes += [(WARNING, note) for note in (resumed.notes if resumed else ())]
    if options.num_gpu != "auto" and options.num_gpu > 0 and not gpus:
        run.notes.append((WARNING, f"num_gpu is {options.num_gpu}, but torch finds no GPU. Running on the CPU."))
    elif ours and gpus > 1 and not opt["dist"]:
        run.notes.append((WARNING, f"Using one of {gpus} GPUs. For all, start with torchrun and --launcher pytorch."))
    if ours:
        run.model = model_class(opt, resumed)
        sizes = ", ".join(f"{name} {count:,}" for name, count in run.model.pipeline.parameter_counts().items())
        run.notes.append((INFO, f"Parameters: {sizes}."))
    if is_train:
        _prepare_training(run)
    _prepare_scored_sets(run)
    if ours:
        (run.model.training if is_train else run.model.scoring).sets = run.sets
    distributed.gather(None)  # every rank has read its inputs before the first one renames a folder
    return run


def _host_options(
    options: Options | HostOptions, args: argparse.Namespace, home: Path, is_train: bool, gpus: int
) -> dict[str, Any]:
    opt = options.model_dump()
    opt.update(dist=args.launcher != "none", rank=distributed.rank(), world_size=distributed.world_size())
    opt.update(auto_resume=args.auto_resume, is_train=is_train, num_gpu=gpus)
    if args.debug and not opt["name"].startswith("debug"):
        opt["name"] = "debug_" + opt["name"]
    kind = "experiments" if is_train else "results"
    # A relative folder counts from BasicSR's root, so that resuming does not depend on the working folder.
    root = home / Path(opt["path"].get(f"{kind}_root") or kind).expanduser() / opt["name"]
    opt["path"].update({f"{kind}_root": str(root), "log": str(root), "visualization": str(root / "visualization")})
    if is_train:
        opt["path"].update(models=str(root / "models"), training_states=str(root / "training_states"))
        if "debug" in opt["name"]:
            opt["logger"].update(print_freq=1, save_checkpoint_freq=8)
            if opt.get("val"):
                opt["val"]["val_freq"] = 8
        # The CUDA prefetcher needs a GPU, and reuses memory safely only if every step waits for the device.
        if not gpus or isinstance(options, Options):
            opt["datasets"]["train"]["prefetch_mode"] = None
    return opt


def _build_dataset(run: Prepared, key: str) -> Any:
    entry = run.opt["datasets"][key]
    build = registered("dataset", entry["type"])
    try:
        dataset = build({k: dict(v) if isinstance(v, dict) else v for k, v in entry.items()})
    except (OSError, AssertionError, KeyError) as error:  # from a dataset of BasicSR's
        raise UdbmError(f"datasets.{key}: {entry['type']} failed with {error!r}. Check its keys and paths.") from error
    except UdbmError as error:
        raise UdbmError(f"datasets.{key}: {error}") from error
    if isinstance(dataset, AiODataset):
        dataset.probe()
        dataset.as_bytes = run.model is not None
        run.notes += [(INFO, f"datasets.{key}: {line}") for line in dataset.describe()]
    return dataset


def _prepare_training(run: Prepared) -> None:
    opt, entry, seed = run.opt, run.options.train_set, run.opt["manual_seed"]
    if run.model is None:
        devices = opt["world_size"] if opt["dist"] else max(opt["num_gpu"], 1)
        batches = Batches(entry.batch_size_per_gpu * devices, opt["rank"], opt["world_size"])
    else:
        trainer = run.model.training.trainer
        batches, run.start = trainer.batches, trainer.iteration
        run.notes.append((INFO, f"Training in {trainer.dtype} on {trainer.device}, {batches.size} samples a step."))
        if run.start and run.resumed is None:
            run.notes.append((INFO, f"The estimator is given, so training starts after iteration {run.start:,}."))
    if entry.type == AiODataset.__name__:
        opt["datasets"]["train"]["seed"] = seed
    dataset = _build_dataset(run, "train")
    period = dataset.mix.cycle.period if isinstance(dataset, AiODataset) and dataset.mix else 1
    if batches.size % period:
        note = f"The batch of {batches.size} is no multiple of {period}, so the task ratio holds only across batches."
        run.notes.append((WARNING, note))
    iterations = range(run.start + 1, int(opt["train"]["total_iter"]) + 1)
    run.loader = TrainLoader(dataset, entry, batches, iterations, seed, cuda=opt["num_gpu"] > 0)


def _prepare_scored_sets(run: Prepared) -> None:
    absent = []
    for key, entry in run.options.scored_sets.items():
        if isinstance(entry, ScoredSet):
            locations = entry.source(entry).locations
            # The inputs decide, as several sets may share one folder of targets.
            if entry.optional and not locations[0].exists():
                absent.append(str(locations[0].folder))
                run.notes.append((WARNING, f"The set {entry.name} is missing: {absent[-1]} does not exist."))
                run.sets[key] = None
                del run.opt["datasets"][key]
                continue
            if entry.equalize == "as_trained" and run.model is not None:
                run.opt["datasets"][key]["equalize"] = run.model.pipeline.spec.equalize
        run.sets[key] = _build_dataset(run, key)
    if not run.opt["datasets"]:
        raise UdbmError(
            f"None of the test sets exists. The first should be in {absent[0]}. Set data_root to your data."
        )
