"""A run of train.py or test.py. All that can fail before the first iteration comes before any folder is touched."""

import argparse
import logging
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from basicsr.data import build_dataloader
from basicsr.models import build_model
from basicsr.utils import check_resume, set_random_seed

from udbm_plugin import distributed, locks
from udbm_plugin.config.loading import load_options
from udbm_plugin.config.opt import count_gpus, make_opt, run_folder
from udbm_plugin.config.schema import Options
from udbm_plugin.data.batches import Batches
from udbm_plugin.data.loader import TrainLoader
from udbm_plugin.files import archive
from udbm_plugin.host import folders, history, inputs, messages
from udbm_plugin.host.idle_keys import idle_keys
from udbm_plugin.host.loop import BetweenSteps
from udbm_plugin.registries import require_registered
from udbm_plugin.sections import Opt
from udbm_plugin.training.board import Board, start_wandb
from udbm_plugin.training.log import TrainingLog
from udbm_plugin.training.states import Resumption, RunFolder, find_resumption

logger = logging.getLogger("basicsr")


def _home(root: Path) -> Path:
    """Under `python -m basicsr.train`, BasicSR's root is site-packages, where experiments must not land."""
    return Path.cwd() if root.name in ("site-packages", "dist-packages") else root


def parse(
    args: argparse.Namespace, root: Path, is_train: bool, claim: Callable[[Path], None] | None = None
) -> tuple[Opt, Resumption | None]:
    """Read the options, join the other ranks, find the state to resume from, and seed."""
    options = load_options(Path(args.opt), args.force_yml, is_train, _home(root))
    if args.debug and not options.name.startswith("debug"):
        options = options.model_copy(update={"name": f"debug_{options.name}"})
    ours, gpus = isinstance(options, Options), count_gpus(options, is_train)
    folder = run_folder(options, is_train, _home(root))
    distributed.start(args.launcher, options.dist_params.backend, options.dist_params.port, cuda=gpus > 0)
    if options.num_gpu != "auto" and options.num_gpu > 0 and not gpus:
        logger.warning(f"num_gpu is {options.num_gpu}, but torch finds no GPU. Running on the CPU.")
    elif ours and gpus > 1 and not distributed.started():
        logger.warning(f"Using one of {gpus} GPUs. For all, start with torchrun and --launcher pytorch.")
    if claim is not None and folder.exists():  # before its checkpoints are read
        claim(folder)
    given = dict(options.path).get("resume_state")
    resumed = find_resumption(RunFolder(folder), given, args.auto_resume, ours) if is_train else None
    opt = make_opt(options, folder, is_train, resumed.path if resumed else None)
    set_random_seed(opt["manual_seed"] + opt["rank"])
    return opt, resumed


class Run:
    def __init__(
        self, args: argparse.Namespace, root: Path, is_train: bool, stock: dict[str, Any], ending: ExitStack
    ) -> None:
        """`stock` holds the script's own functions. `ending` is closed when the script ends."""
        self.stock, self.ending = stock, ending
        self.model: Any = None
        with messages.held_back() as self.early_lines:
            self.opt, self.resumed = parse(args, root, is_train, self._claim)
            self.folder = RunFolder(Path(self.opt["path"]["log"]))
            self.start = self.resumed.state["iter"] if self.resumed else 0
            require_registered("model", self.opt["model_type"])
            if isinstance(self.opt.section, Options):
                self._build_our_model()
            if is_train:
                self.train_loader = self._build_train_loader()
                self.trains = self.start < int(self.opt["train"]["total_iter"])
                distributed.on_first_rank(self._trace_history)
            self.sets = inputs.scored_sets(self.opt)
            for line in [*self.opt["notes"], *idle_keys(self.opt, self.model)]:
                logger.warning(line)
        runs, home = self.folder.root.parent, _home(root)
        self.board_folder = (home if runs == home / "experiments" else runs) / "tb_logger" / self.opt["name"]
        distributed.gather(None)  # every rank has read its inputs before the first one renames a folder
        self._claim(self.folder.root)
        distributed.on_first_rank(lambda: self._make_folders(Path(args.opt)))

    def _claim(self, folder: Path) -> None:
        distributed.on_first_rank(lambda: locks.claim(folder))
        self.ending.callback(locks.release, folder)

    def _trace_history(self) -> None:
        past = history.read(self.resumed.folder.root, self.start) if self.resumed else []
        if self.resumed and not past:
            logger.warning(f"The run has no {history.FILE}, so any change to its options or data cannot be listed.")
        now = history.recipe(self.opt, self.train_loader.dataset, getattr(self.model, "dtype", torch.float32))
        self.history = history.extended(past, self.start, now, self.trains)

    def _build_our_model(self) -> None:
        self.model = model = build_model(self.opt)
        if self.resumed is not None:
            model.resume_training(self.resumed.state)
        elif model.iteration:
            self.start = model.iteration
            logger.info(f"The estimator is given, so training starts after iteration {self.start:,}.")

    def _build_train_loader(self) -> TrainLoader:
        opt = self.opt
        if self.model is None:
            devices = opt["world_size"] if opt["dist"] else max(opt["num_gpu"], 1)
            data = opt.section.train_set
            phases = [Batches(data.batch_size_per_gpu * devices, opt["rank"], opt["world_size"], data.gt_size)]
        else:
            phases = self.model.phases
        return inputs.train_loader(opt, phases, range(self.start + 1, int(opt["train"]["total_iter"]) + 1))

    def _make_folders(self, options_file: Path) -> None:
        if self.resumed is not None and self.resumed.folder.is_same(self.folder):
            self.folder.tidy(self.start)
        else:
            folders.start_afresh(self.opt)
            locks.claim(self.folder.root)  # which notes the new folder
            if self.opt["is_train"]:
                archive(self.board_folder)
        if self.opt["is_train"] and self.history:
            history.write(self.folder.root, self.history)
        if self.opt["is_train"] and self.trains:
            folders.save_options(self.opt, options_file, self.start)

    # What the script asks for

    @cached_property
    def script_opt(self) -> dict[str, Any]:
        """`opt` without the absent sets. For a model of BasicSR's, it also names the weights to resume from."""
        opt = {**self.opt, "path": dict(self.opt["path"])}
        opt["datasets"] = {k: e for k, e in opt["datasets"].items() if k == "train" or e["name"] in self.sets}
        if self.model is None and self.resumed is not None:
            opt["path"]["models"] = str(self.resumed.weights.parent)
            check_resume(opt, self.start)
            opt["path"]["models"] = self.opt["path"]["models"]
        return opt

    def resume_state(self) -> dict[str, Any] | None:
        """The only way to make the loop start after iteration 0. Our model is there already, so it gets its own."""
        if self.model is not None:
            return self.model.training_state() if self.start else None
        return self.resumed.state | {"epoch": 0} if self.resumed else None

    @cached_property
    def board(self) -> Any:
        settings = self.opt["logger"]
        if not settings.get("use_tb_logger") or "debug" in self.opt["name"] or distributed.rank() > 0:
            return None
        if (settings.get("wandb") or {}).get("project"):
            start_wandb(self.script_opt)
        board = Board(self.board_folder)
        self.ending.callback(board.close)  # also when a signal or an error ends the run
        return board

    def save_after(self, error: BaseException) -> None:
        """The script is about to end on this error."""
        if self.model is not None and self.opt["is_train"] and isinstance(error, Exception):
            try:
                if self.model.progress.iteration > self.model.keeper.saved:
                    self.model.save_last_step()
            except Exception as failure:
                if str(failure) != str(error):
                    logger.error(f"The steps since the last checkpoint could not be saved. {failure}")

    def loaders(self) -> tuple[Any, ...]:
        """The training loader and its sampler, the validation loaders, the last epoch and the last iteration."""
        val_loaders = [build_dataloader(dataset, {"phase": "val"}) for dataset in self.sets.values()]
        batches: Any = self.train_loader
        if self.model is not None:
            batches = BetweenSteps(self.model, batches, val_loaders, self.board)
            logger.addFilter(messages.is_relevant)
        return batches, self.train_loader, val_loaders, 0, int(self.opt["train"]["total_iter"])

    def build_model(self, opt: dict[str, Any]) -> Any:
        messages.release(self.early_lines)
        return self.model or self.stock["build_model"](opt)

    def message_logger(self, opt: dict[str, Any], start_iter: int, tb_logger: Any) -> Any:
        if self.model is None:
            return self.stock["MessageLogger"](opt, start_iter, tb_logger)
        return TrainingLog(self.model, tb_logger)
