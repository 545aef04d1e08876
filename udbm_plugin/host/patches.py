"""Every patch to BasicSR, each with its reason. (The import fix is in `udbm_plugin.hook`.)

Two hold for every program: the registries' and `parse_options`'. That is the first call of train.py and test.py, and it
hands a run whose options name nothing of ours straight to BasicSR. For a run of ours it prepares everything, and the
script's other functions are replaced by ones that hand back the results, in whatever order they are called.
"""

import argparse
import functools
import sys
import weakref
from collections.abc import Callable, Container
from contextlib import ExitStack
from pathlib import Path
from types import FrameType
from typing import Any

from udbm_plugin.config.forks import fork_models
from udbm_plugin.config.reading import names_ours
from udbm_plugin.config.schema import schema_for
from udbm_plugin.data.options import OurSet, entry_schema
from udbm_plugin.errors import UdbmError
from udbm_plugin.extensions import load_extensions
from udbm_plugin.host import messages
from udbm_plugin.host.preparation import Run, parse
from udbm_plugin.registries import registry
from udbm_plugin.sections import Opt

_endings: list[ExitStack] = []


def open_registry(known: Any, *ours: Any) -> None:
    """Register under the names that are free, and load the user's modules before any name is looked up.

    Registering a name twice asserts, and many projects have a NAFNet of their own. So ours give way to later ones.
    """
    _require("its registry", ["_do_register", "_obj_map", "get"], dir(known))
    offered = {item.__name__: item for item in ours if item.__name__ not in known}
    for item in offered.values():
        known.register(item)
    add, get = known._do_register, known.get

    def add_or_replace(name: str, item: Any, suffix: str | None = None) -> None:
        if suffix is None and offered.pop(name, None) is not None:
            del known._obj_map[name]
        add(name, item, suffix)

    def load_and_get(*arguments: Any, **keywords: Any) -> Any:
        load_extensions()
        return get(*arguments, **keywords)

    known._do_register, known.get = add_or_replace, load_and_get


def wrap_parse_options() -> None:
    """BasicSR's loads YAML unsafely, runs overrides as code, misreads their numbers, and cannot start gloo."""
    import basicsr.utils.options

    stock = basicsr.utils.options.parse_options

    @functools.wraps(stock)
    def parse_options(root_path: str, is_train: bool = True) -> Any:
        end_run()
        messages.print_errors_plainly()
        args = _our_arguments()
        if args is None:
            return stock(root_path, is_train)
        caller = sys._getframe(1)
        if not _is_basicsr_script(caller):
            return parse(args, Path(root_path), is_train)[0], args
        return _take_over(caller, args, Path(root_path), is_train), args

    for module in ("basicsr", "basicsr.utils.options", "basicsr.train", "basicsr.test"):
        if getattr(sys.modules.get(module), "parse_options", None) is stock:
            vars(sys.modules[module])["parse_options"] = parse_options


_TEST = ["make_exp_dirs", "build_dataset", "build_model"]
_TRAIN = ["load_resume_state", "make_exp_dirs", "mkdir_and_rename", "copy_opt_file", "init_tb_loggers"]
_TRAIN += ["create_train_val_dataloader", "build_model", "MessageLogger"]


def _take_over(script: FrameType, args: argparse.Namespace, root: Path, is_train: bool) -> Opt:
    """Prepare the run, and patch the script's own globals, since it may be running as `__main__`."""
    names = _TRAIN if is_train else _TEST
    _require(script.f_code.co_filename, names, script.f_code.co_names)
    originals = {name: script.f_globals[name] for name in names}
    with ExitStack() as stack:
        run = Run(args, root, is_train, originals, stack)
        run.ending = ending = stack.pop_all()
    ending.callback(script.f_globals.update, originals)
    script.f_globals.update({name: fix for name, fix in _fixes(run).items() if name in names})
    ending.enter_context(messages.before_exit(run.save_after))
    _endings.append(ending)
    # The script has no hook for its end, but it holds this copy until then.
    opt = Opt(run.opt.section, run.script_opt)
    weakref.finalize(opt, ending.close)
    return opt


def end_run() -> None:
    """Give up the last run's folder, and undo its patches."""
    while _endings:
        _endings.pop().close()


def _fixes(run: Run) -> dict[str, Callable[..., Any]]:
    def done(*_: Any) -> None:
        """`host.folders` has done this."""

    return {
        # It looks in the working folder, not where it saves; needs CUDA; and trusts the newest file.
        "load_resume_state": lambda opt: run.resume_state(),
        # They make a folder of any unknown `path` key, and archive the weights that a run starts from.
        "make_exp_dirs": done,
        "mkdir_and_rename": done,
        # Its copy would lack the base files and the overrides.
        "copy_opt_file": done,
        # A full disk would end the run, its wandb call is outdated, and under `python -m` it writes into site-packages.
        "init_tb_loggers": lambda opt: run.board,
        # It replays the epoch on resuming, repeats its workers' seeds, cannot hold a task ratio, can run out of epochs
        # early, and hangs on `prefetch_mode: cpu` with persistent workers.
        "create_train_val_dataloader": lambda opt, logger: run.loaders(),
        # These ran before any folder was touched, so that bad input costs nothing.
        "build_dataset": lambda entry: run.sets[entry["name"]],
        "build_model": run.build_model,
        # It cannot name a stage, and its time left assumes one pace.
        "MessageLogger": run.message_logger,
    }


def _is_basicsr_script(caller: FrameType) -> bool:
    """train.py, test.py or a copy of one, unlike a script that builds and runs the model by itself."""
    code = caller.f_code
    return code.co_name in ("train_pipeline", "test_pipeline") or "make_exp_dirs" in code.co_names


def _require(what: str, names: list[str], found: Container[str]) -> None:
    if missing := [name for name in names if name not in found]:
        raise UdbmError(
            f"This BasicSR differs from those that udbm_plugin knows: {what} does not use {', '.join(missing)}. "
            "Use BasicSR 1.4.2, or upgrade udbm_plugin."
        )


def _our_arguments() -> argparse.Namespace | None:
    """The command line, if the run is ours. BasicSR's parser rejects `--local-rank`, and keeps one `--force_yml`."""
    parser = argparse.ArgumentParser(add_help=False, exit_on_error=False)
    parser.add_argument("-opt")
    parser.add_argument("--launcher", choices=["none", "pytorch", "slurm"], default="none")
    parser.add_argument("--auto_resume", action="store_true")
    parser.add_argument("--debug", action="store_true")
    parser.add_argument("--local_rank", "--local-rank", type=int, default=0)
    parser.add_argument("--force_yml", nargs="+", action="extend", default=[])
    try:
        args = parser.parse_known_args()[0]
    except argparse.ArgumentError:
        return None
    return parser.parse_args() if args.opt and names_ours(Path(args.opt), args.force_yml, our_names()) else None


def our_names() -> list[str]:
    """Our models, our dataset, their subclasses and the forks' models, unless another project has taken the name."""
    datasets = (name for name in registry("dataset") if issubclass(entry_schema({"type": name}), OurSet))
    return [*filter(schema_for, registry("model")), *fork_models(), *datasets]
