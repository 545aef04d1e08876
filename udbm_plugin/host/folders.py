"""Making a run's folders, once all its checks have passed. Only the first rank does this."""

import itertools
import shutil
from pathlib import Path

import yaml
from basicsr.utils import mkdir_and_rename

from udbm_plugin.data.options import OurSet
from udbm_plugin.errors import UdbmError
from udbm_plugin.files import write_text
from udbm_plugin.sections import Opt


def start_afresh(opt: Opt) -> None:
    """Archive an earlier run of this name, but keep the weights in it that this one starts from."""
    paths, root = opt["path"], Path(opt["path"]["log"])
    inputs = [Path(value).resolve() for key, value in paths.items() if "pretrain_network" in key and value]
    kept = [path.relative_to(root.resolve()) for path in inputs if path.is_relative_to(root.resolve())]
    before = set(root.parent.iterdir()) if root.exists() else set()
    try:
        mkdir_and_rename(str(root))
        for key in ("models", "training_states") if opt["is_train"] else ():
            Path(paths[key]).mkdir()
    except OSError as error:
        key = "experiments_root" if opt["is_train"] else "results_root"
        raise UdbmError(f"Cannot create {root}: {error.strerror}. Set path.{key}.") from error
    for relative in kept:
        archive = next(p for p in set(root.parent.iterdir()) - before if p.name.startswith(root.name))
        (root / relative).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(archive / relative, root / relative)


def save_options(opt: Opt, file: Path) -> None:
    """With the bases and the overrides applied, so that the copy repeats the run."""
    target = Path(opt["path"]["log"], file.name)
    if target.exists() and target.resolve() == file.resolve():
        return
    options = opt.section.model_dump(mode="json", exclude_none=True) | {"manual_seed": opt["manual_seed"]}
    for (name, entry), key in itertools.product(options["datasets"].items(), ("data_root", "io_backend")):
        if isinstance(opt.section.datasets[name], OurSet) and entry[key] == options[key]:
            del entry[key]  # inherited, so it follows the top level
    write_text(target, yaml.safe_dump(options, sort_keys=False, allow_unicode=True))
