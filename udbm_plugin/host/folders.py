"""Making a run's folders, once all its checks have passed. Only the first rank does this."""

import itertools
import shutil
from pathlib import Path

import yaml

from udbm_plugin.data.options import OurSet
from udbm_plugin.errors import UdbmError
from udbm_plugin.files import archive, write_text
from udbm_plugin.sections import Opt


def start_afresh(opt: Opt) -> None:
    """Archive an earlier run of this name, but keep the weights in it that this one starts from."""
    paths, root = opt["path"], Path(opt["path"]["log"])
    inputs = [Path(value).resolve() for key, value in paths.items() if "pretrain_network" in key and value]
    kept = [path.relative_to(root.resolve()) for path in inputs if path.is_relative_to(root.resolve())]
    try:
        earlier = archive(root)
        for folder in (paths["models"], paths["training_states"]) if opt["is_train"] else (root,):
            Path(folder).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        key = "experiments_root" if opt["is_train"] else "results_root"
        raise UdbmError(f"Cannot create {root}: {error.strerror}. Set path.{key}.") from error
    for relative in kept:
        assert earlier is not None
        (root / relative).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(earlier / relative, root / relative)


def save_options(opt: Opt, file: Path, start: int) -> None:
    """With the bases and the overrides applied, so that it repeats the run. A copy that differs is kept."""
    target = Path(opt["path"]["log"], file.name)
    options = opt.section.model_dump(mode="json", exclude_none=True) | {"manual_seed": opt["manual_seed"]}
    for (name, entry), key in itertools.product(
        options["datasets"].items(), ("data_root", "io_backend", "white_level")
    ):
        if isinstance(opt.section.datasets[name], OurSet) and key in entry and entry[key] == options.get(key):
            del entry[key]  # inherited, so it follows the top level
    text, earlier = (
        yaml.safe_dump(options, sort_keys=False, allow_unicode=True),
        target.with_suffix(f".until_{start}.yml"),
    )
    if target.exists() and target.read_text("utf-8", "replace") != text and not earlier.exists():
        target.rename(earlier)
    write_text(target, text)
