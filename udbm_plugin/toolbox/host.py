"""Every fix to BasicSR's pipelines, each with its reason. (The import fix is in `udbm_plugin.hook`.)

Only `parse_options` is wrapped for everyone. It is the first call of train.py and test.py, and it hands any run whose
options name nothing of ours straight to BasicSR. For a run of ours, it replaces some functions in the namespace of the
script that called it. That also works when the script runs as `__main__`, where patching `basicsr.train` would not.
"""

import argparse
import functools
import itertools
import logging
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml

from udbm_plugin.errors import UdbmError
from udbm_plugin.files import write_text
from udbm_plugin.registries import registered
from udbm_plugin.toolbox import distributed
from udbm_plugin.toolbox.options.reading import DATASET, MODELS, names_ours
from udbm_plugin.toolbox.preparation import Prepared, prepare
from udbm_plugin.toolbox.training.journal import Journal

_replaced: list[tuple[dict[str, Any], str, Any]] = []


def install() -> None:
    import basicsr.utils.options

    stock = basicsr.utils.options.parse_options

    @functools.wraps(stock)
    def parse_options(root_path: str, is_train: bool = True) -> Any:
        while _replaced:  # by an earlier run in this process
            namespace, name, original = _replaced.pop()
            namespace[name] = original
        parser = _parser()
        try:
            args = parser.parse_known_args()[0]
        except argparse.ArgumentError:
            return stock(root_path, is_train)
        if args.opt is None or not names_ours(Path(args.opt), args.force_yml, _our_names()):
            return stock(root_path, is_train)
        _print_errors_plainly()
        args = parser.parse_args()
        run = prepare(args, _home(Path(root_path)), is_train)
        _forget_logger()
        namespace = sys._getframe(1).f_globals
        for name, fix in Fixes(run, dict(namespace)).chosen().items():
            if name in namespace:
                _replaced.append((namespace, name, namespace[name]))
                namespace[name] = fix
        return run.opt, args

    for module in ("basicsr", "basicsr.utils.options", "basicsr.train", "basicsr.test"):
        if getattr(sys.modules.get(module), "parse_options", None) is stock:
            vars(sys.modules[module])["parse_options"] = parse_options


def _parser() -> argparse.ArgumentParser:
    """BasicSR's arguments. It rejects the `--local-rank` that current launchers pass, and keeps one `--force_yml`."""
    parser = argparse.ArgumentParser(add_help=False, exit_on_error=False)
    parser.add_argument("-opt")
    parser.add_argument("--launcher", choices=["none", "pytorch", "slurm"], default="none")
    parser.add_argument("--auto_resume", action="store_true")
    parser.add_argument("--debug", action="store_true")
    parser.add_argument("--local_rank", "--local-rank", type=int, default=0)
    parser.add_argument("--force_yml", nargs="+", action="extend", default=[])
    return parser


def _our_names() -> list[str]:
    """Those that another project has not taken over for a model or a dataset of its own."""
    owners = {name: registered("model" if name in MODELS else "dataset", name) for name in (*MODELS, DATASET)}
    return [name for name, owner in owners.items() if owner.__module__.startswith("udbm_plugin.")]


def _home(root: Path) -> Path:
    """Under `python -m basicsr.train`, BasicSR's root is site-packages, where experiments must not land."""
    return Path.cwd() if root.name in ("site-packages", "dist-packages") else root


def _print_errors_plainly() -> None:
    """A traceback would bury the message."""
    previous = sys.excepthook

    def report(kind: type[BaseException], error: BaseException, traceback: Any) -> None:
        if not isinstance(error, UdbmError):
            previous(kind, error, traceback)
        elif logging.getLogger("basicsr").handlers:
            logging.getLogger("basicsr").error("%s", error)
        else:
            print(f"Error: {error}", file=sys.stderr)

    sys.excepthook = report


def _forget_logger() -> None:
    """BasicSR sets its logger up on first use, so a dataset that logged while being checked would cost the log file."""
    from basicsr.utils.logger import initialized_logger

    initialized_logger.pop("basicsr", None)
    logging.getLogger("basicsr").handlers.clear()


class Fixes:
    """Each method replaces the function of the same name in train.py or test.py."""

    def __init__(self, run: Prepared, stock: dict[str, Any]) -> None:
        self.run, self.stock = run, stock

    def chosen(self) -> dict[str, Callable[..., Any]]:
        names = ["load_resume_state", "make_exp_dirs", "copy_opt_file", "create_train_val_dataloader", "build_dataset"]
        if self.run.model is not None:
            names += ["build_model", "MessageLogger"]
        return {name: getattr(self, name) for name in names}

    def load_resume_state(self, opt: dict[str, Any]) -> dict[str, Any] | None:
        """BasicSR's looks in the working folder, not where it saves; needs CUDA; trusts the newest file; and points
        every network at a file of its own."""
        run, folder = self.run, self.run.folder
        opt["root_path"] = str(run.board_root)  # train.py has just set it, and puts tb_logger there
        if run.start == 0:
            return None
        if run.resumed is None or run.resumed.folder.root.resolve() != folder.root.resolve():
            # train.py makes no folders once it is given a state, but this run is new here.
            self.make_exp_dirs(opt)
            board = Path(opt["root_path"], "tb_logger", opt["name"])
            if board.exists() and distributed.rank() == 0:
                self.stock["mkdir_and_rename"](str(board))
        elif distributed.rank() == 0:
            folder.tidy(run.start)
        if run.model is not None or run.resumed is None:
            return {"epoch": 0, "iter": run.start}
        opt["path"]["resume_state"] = str(run.resumed.path)
        models, opt["path"]["models"] = opt["path"]["models"], str(run.resumed.weights.parent)
        self.stock["check_resume"](opt, run.start)  # points a model of BasicSR's at its weights
        opt["path"]["models"] = models
        return run.resumed.state | {"epoch": 0}

    def make_exp_dirs(self, opt: dict[str, Any]) -> None:
        """BasicSR's makes a folder of any `path` key that it does not know, and archives an earlier run along with
        the weights that this one starts from."""
        root = self.run.folder.root
        inputs = [Path(value).resolve() for key, value in opt["path"].items() if "pretrain_network" in key and value]
        if distributed.rank() == 0:
            before = set(root.parent.iterdir()) if root.exists() else set()
            kept = [path.relative_to(root.resolve()) for path in inputs if path.is_relative_to(root.resolve())]
            folders = ("experiments_root", "models", "training_states") if opt["is_train"] else ("results_root",)
            try:
                self.stock["make_exp_dirs"]({**opt, "path": {key: opt["path"][key] for key in folders}})
            except OSError as error:
                raise UdbmError(f"Cannot create {root}: {error.strerror}. Set path.{folders[0]}.") from error
            for relative in kept:
                archive = next(p for p in set(root.parent.iterdir()) - before if p.name.startswith(root.name))
                (root / relative).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(archive / relative, root / relative)
        distributed.gather(None)

    def copy_opt_file(self, opt_file: str, experiments_root: str) -> None:
        """A plain copy would lack the base files and the overrides, and would fail when resuming from the copy."""
        target = Path(experiments_root, Path(opt_file).name)
        if distributed.rank() > 0 or (target.exists() and target.resolve() == Path(opt_file).resolve()):
            return
        options = self.run.options.model_dump(mode="json", exclude_none=True)
        for entry, key in itertools.product(options["datasets"].values(), ("data_root", "io_backend")):
            if entry.get(key) == options[key] and entry["type"] == DATASET:  # inherited, so it follows the top level
                del entry[key]
        options["manual_seed"] = self.run.opt["manual_seed"]
        write_text(target, yaml.safe_dump(options, sort_keys=False, allow_unicode=True))

    def create_train_val_dataloader(self, opt: dict[str, Any], logger: logging.Logger) -> tuple[Any, ...]:
        """BasicSR's replays the epoch on resuming, repeats its workers' seeds, cannot hold a task ratio, can run out of
        epochs early, and hangs on `prefetch_mode: cpu` with persistent workers."""
        run = self.run
        self._log_notes()
        if run.model is not None:
            validation: list[Any] = [None]  # our models score all sets in one call, to average them
        else:
            validation = [
                self.stock["build_dataloader"](run.sets[key], opt["datasets"][key]) for key in run.sets if run.sets[key]
            ]
        return run.loader, run.loader, validation, 0, int(opt["train"]["total_iter"])

    def build_dataset(self, dataset_opt: dict[str, Any]) -> Any:
        """Datasets and model are built before any folder is touched, so that bad input costs nothing."""
        self._log_notes()
        return next(self.run.sets[key] for key, entry in self.run.opt["datasets"].items() if entry is dataset_opt)

    def build_model(self, opt: dict[str, Any]) -> Any:
        return self.run.model

    def MessageLogger(self, opt: dict[str, Any], start_iter: int, tb_logger: Any) -> Journal:
        """BasicSR's cannot name a stage, and its time left assumes one pace. It is the last call before the loop."""
        assert self.run.model is not None
        self.run.model.training.board = tb_logger
        self.run.model.training.begin()
        return Journal(opt, start_iter, tb_logger)

    def _log_notes(self) -> None:
        while self.run.notes:
            logging.getLogger("basicsr").log(*self.run.notes.pop(0))
