"""Options that would be accepted and then ignored. Each is refused or named in the log."""

import difflib
import inspect
import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import reduce
from typing import Any

from udbm_plugin.archs import UDBMArch
from udbm_plugin.archs.layers import Recomputable
from udbm_plugin.data.options import Images, MixedSet, OurSet
from udbm_plugin.errors import UdbmError, suggest
from udbm_plugin.networks.building import is_ours
from udbm_plugin.registries import registered
from udbm_plugin.sections import Opt, Section

# Those that train.py, test.py and the preparation of a run read for any model.
_SCRIPT_KEYS = {"total_iter", "warmup_iter", "val_freq", "save_img", "print_freq", "save_checkpoint_freq", "wandb"}
_SCRIPT_KEYS |= {"use_tb_logger", "resume_state", "experiments_root", "results_root", "ignore_resume_networks"}
_SCRIPT_KEYS |= {"logger", "scale", "train", "val"}


def _mentioned(*classes: Any) -> set[str] | None:
    """Every quoted word in the modules of these classes and their bases: no other key can be one that they read."""
    modules = {inspect.getmodule(base) for kind in classes for base in getattr(kind, "__mro__", [kind])[:-1] or [kind]}
    with suppress(OSError, TypeError):
        return {
            word for module in modules if module for word in re.findall(r"""['"](\w+)['"]""", inspect.getsource(module))
        }
    return None


def require_read(key: str, opt: Opt) -> None:
    """Refuse keys that a dataset of BasicSR's never reads. The user's own may hand its keys on, so gets a warning."""
    entry = opt.section.datasets[key]
    dataset = registered("dataset", entry.type)
    given = [name for name, value in (entry.model_extra or {}).items() if value is not None]
    known = _mentioned(dataset, registered("model", opt["model_type"])) if given else None
    for name in given:
        if known is not None and name not in known:
            message = f"datasets.{key}.{name}: {entry.type} does not read this key."
            if dataset.__module__.startswith("basicsr."):
                near = suggest(name, known) if difflib.get_close_matches(name, known) else ""
                raise UdbmError(f"{message} Remove it. {near}".strip())
            logging.getLogger("basicsr").warning(message)


def idle_keys(opt: Opt, model: Any) -> Iterator[str]:
    """A line for each option that is not at its default, and yet changes nothing in this run."""
    options = opt.section
    rules = [*_of_datasets(options, model is not None), *(_of_ours(opt, model) if model is not None else ())]
    for paths, reason in rules:
        for path in paths:
            *parents, key = path if isinstance(path, tuple) else path.split(".")
            section: Any = reduce(
                lambda s, name: s[name] if isinstance(s, dict) else getattr(s, name), parents, options
            )
            if isinstance(section, Section) and _is_set(section, key):
                yield f"{'.'.join([*parents, key])} has no effect, as {reason}."
    if model is None and (known := _mentioned(registered("model", opt["model_type"]))) is not None:
        given = options.model_extra | {"path": options.path}
        sections = {"": options.model_extra} | {
            f"{k}.": given[k] for k in ("train", "val", "logger", "path") if given.get(k)
        }
        for prefix, values in sections.items():
            for key in [key for key, value in values.items() if value is not None and key not in known | _SCRIPT_KEYS]:
                yield f"{prefix}{key} has no effect, as {opt['model_type']} does not read it."


def _is_set(section: Section, key: str) -> bool:
    field, value = type(section).model_fields.get(key), getattr(section, key, None)
    return value is not None and (field is None or value != field.get_default(call_default_factory=True))


Rule = tuple[Iterable[Any], str]


def _of_datasets(options: Any, our_model: bool) -> Iterator[Rule]:
    for name, entry in options.datasets.items():

        def under(*keys: str, place: tuple[str, ...] = ("datasets", name)) -> list[tuple[str, ...]]:
            return [(*place, key) for key in keys]

        if name == "train":
            yield under("dataset_enlarge_ratio", "use_shuffle"), "a run is one shuffled pass that never ends early"
            yield under("seed") if isinstance(entry, MixedSet) else [], "the samples follow manual_seed"
            loading = ["num_prefetch_queue", "persistent_workers", *["prefetch_mode"] * our_model]
            yield under(*loading), "workers always read ahead, and stay for the whole run"
        elif not our_model:
            keys = ["task", "metrics", *["max_images"] * (not isinstance(entry, OurSet))]
            yield under(*keys), f"{options.model_type} has its own validation"
        if isinstance(entry, OurSet) and entry.io_backend.type == "disk":
            yield under("root", place=("datasets", name, "io_backend")), "its type is disk"
        sets: dict[tuple[str, ...], Any] = {("datasets", name): entry}
        if isinstance(entry, MixedSet):
            sets = {("datasets", name, "tasks", task): images for task, images in entry.tasks.items()}
        for place, images in sets.items():
            if isinstance(images, Images) and "noise" not in " ".join(
                [images.degrade or "", *getattr(images, "sometimes", ())]
            ):
                yield under("sigma", place=place), "`degrade` has no noise"
            if isinstance(images, Images) and not images.degrade:
                yield under("truncate", place=place), "the set is not synthetic"
            if isinstance(images, Images) and not (images.dataroot_lq and images.dataroot_gt):
                yield under("pair_by", "gt_border", place=place), "the set has no pairs of files"


def _of_ours(opt: Opt, model: Any) -> Iterator[Rule]:
    options, pipeline, training = opt.section, model.pipeline, opt["is_train"]
    bridge, train = pipeline.spec.network_u is not None, options.train
    rules: list[tuple[object, list[str], str]] = [
        (not bridge, ["val.steps", "val.eta", "val.seed"], "the model is no bridge"),
        (bridge and options.val.steps == 1, ["val.eta"], "val.steps is 1"),
        (model.device.type != "cuda", ["val.cuda_graphs", "train.cuda_graphs"], "it is for a GPU"),
        (training or not options.val.save_img, ["val.suffix"], "it names the images that test.py saves"),
        (not options.path.pretrain_network_g, ["path.param_key_g"], "there is no pretrain_network_g"),
        (not options.path.pretrain_network_u, ["path.param_key_u"], "there is no pretrain_network_u"),
        (training, ["path.results_root", "val.compile"], "this is train.py"),
        (
            not training,
            ["path.experiments_root", "train", "logger", "path.resume_state", "val.val_freq"],
            "this is test.py",
        ),
        (is_ours(model.net_g), ["network_g.pad_multiple"], "our archs pad their inputs themselves"),
        (bridge and is_ours(pipeline.estimator), ["network_u.pad_multiple"], "our archs pad their inputs themselves"),
    ]
    if training:
        stages = {span.stage for span in model.spans}
        recomputable = any(isinstance(layer, Recomputable) for layer in pipeline.modules())
        unused = [
            ("train", "losses", name, "type") for name, loss in train.losses.items() if not stages & {*loss.stages}
        ]
        yield unused, "the run has none of its stages"
        rules += [
            (model.resumed, ["path.pretrain_network_g", "path.pretrain_network_u"], "the run is resumed"),
            (not bridge, ["train.terminal_share", "train.cap_iter"], "the model is no bridge"),
            (not stages & {"estimator", "cap"}, ["train.optim_u"], "no estimator is trained"),
            (not isinstance(model.net_g, UDBMArch), ["train.state_rate"], "network_g is no UDBMArch"),
            (not train.ema_decay, ["train.ema_warmup"], "train.ema_decay is 0"),
            (not recomputable, ["train.activation_checkpointing"], "it is for our archs only"),
        ]
    yield from ((paths, reason) for applies, paths, reason in rules if applies)
