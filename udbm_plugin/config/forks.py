"""NAFNet's and Restormer's own options files, which are written for their forks of BasicSR, translated into ours."""

import re
from collections.abc import Iterator
from typing import Any

from udbm_plugin.data.options import DATASET
from udbm_plugin.errors import UdbmError
from udbm_plugin.registries import lookup

_FORKS = {"ImageRestorationModel": "NAFNet", "ImageCleanModel": "Restormer"}
_GRAD_CLIP = 0.01
_UNSUPPORTED = ("mean", "std", "meta_info_file", "color")
_PHASE_KEYS = {"iters": "iters", "gt_sizes": "gt_size", "mini_batch_sizes": "batch_size_per_gpu"}
Section = dict[str, Any]


def fork_models() -> list[str]:
    """The forks' models, unless another project has registered its own under the name."""
    return [name for name in _FORKS if lookup("model", name, _FORKS) is None]


def translate(raw: Section) -> list[str]:
    """Rewrite a fork's options in place, and return what was done. Keys of ours that it also has stay as they are.

    What cannot be matched goes into `notes`, and so into the log and the scores.
    """
    if str(raw.get("model_type")) not in _FORKS or raw["model_type"] not in fork_models():
        return []
    fork, raw["model_type"] = _FORKS[raw["model_type"]], "RestorationModel"
    try:
        processes = raw["num_gpu"] if isinstance(raw.get("num_gpu"), int) and raw["num_gpu"] > 1 else 1
        lines = [f"These are options for {fork}'s fork of BasicSR. RestorationModel runs them."]
        if raw.get("train"):
            lines += _training(raw["train"], raw["datasets"].get("train", {}), processes, fork)
        for key, entry in raw.get("datasets", {}).items():
            lines += _dataset(key, entry)
        lines += _paths(raw.get("path") or {})
        notes = list(raw.get("notes") or [])
        lines += _validation(raw.get("val") or {}, notes, fork)
        raw["notes"] = notes
    except (AttributeError, KeyError, TypeError) as error:
        raise UdbmError(f"These options do not have the form of {fork}'s: {error!r}. Compare them with its.") from error
    return lines


def _training(train: Section, data: Section, processes: int, fork: str) -> Iterator[str]:
    if train.pop("use_grad_clip", fork == "NAFNet"):
        yield f"use_grad_clip is train.grad_clip: {train.setdefault('grad_clip', _GRAD_CLIP)}."
    train.setdefault("ema_warmup", not train.get("ema_decay"))
    yield f"train.precision is {train.setdefault('precision', 'fp32')}. The fork trains in fp32."
    mixing = train.pop("mixing_augs", None) or {}
    if mixing.get("mixup"):
        mixup = {"beta": mixing.get("mixup_beta", 1.2), "share": 0.5 if mixing.get("use_identity") else 1}
        yield f"mixing_augs is train.mixup: {train.setdefault('mixup', mixup)}. Partners come from all GPUs' samples."
    columns = {ours: values for key, ours in _PHASE_KEYS.items() if (values := data.pop(key, None)) is not None}
    if columns and (len(columns) < 3 or len(set(map(len, columns.values()))) > 1):
        raise UdbmError("datasets.train: iters, gt_sizes and mini_batch_sizes must be lists of one length.")
    fixed = train.get("global_batch") is not None
    if columns and "phases" not in train:
        train["phases"] = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
        for phase in train["phases"]:  # the fork cuts each phase's batch out of one of the full size
            phase["gt_size"] = min(phase["gt_size"], data.get("gt_size") or phase["gt_size"])
            part = phase["batch_size_per_gpu"] = min(phase["batch_size_per_gpu"], data["batch_size_per_gpu"])
            phase["global_batch"] = train["global_batch"] if fixed else part * processes if processes > 1 else None
        each = ("{iters:,} steps of {batch_size_per_gpu} × {gt_size}²".format(**phase) for phase in train["phases"])
        yield f"The progressive schedule is train.phases: {', '.join(each)} a GPU."
        if not fixed and processes > 1:
            yield f"Each phase's global_batch is that of {processes} GPUs. Fewer GPUs accumulate it."
    elif not fixed and processes > 1 and "batch_size_per_gpu" in data:
        train["global_batch"] = data["batch_size_per_gpu"] * processes
        yield f"The batch of {processes} GPUs is train.global_batch: {train['global_batch']}. Fewer GPUs accumulate it."


def _dataset(key: str, entry: Section) -> Iterator[str]:
    kind = entry.get("type")
    owner = getattr(lookup("dataset", str(kind)), "__module__", "basicsr.")
    if kind not in ("Dataset_PairedImage", "PairedImageDataset") or not owner.startswith("basicsr."):
        return
    turns, flips = entry.pop("geometric_augs", False), entry.pop("use_flip", False)
    if key == "train":
        entry.setdefault("use_hflip", turns or flips)
        entry.setdefault("use_rot", turns)
    if stock := [name for name in _UNSUPPORTED if entry.pop(name, None) is not None]:
        raise UdbmError(
            f"datasets.{key}: {', '.join(stock)} cannot be translated. Remove it, and give plain RGB pairs."
        )
    images: Section = {name: entry.pop(name) for name in ("dataroot_lq", "dataroot_gt") if name in entry}
    before, _, after = (entry.pop("filename_tmpl", None) or "{}").partition("{}")
    if before or after:
        images["pair_by"] = f"^(?:{re.escape(before)})?(.*?)(?:{re.escape(after)})?$"
    entry.update({"tasks": {str(entry.get("name", key)): images}} if key == "train" else images, type=DATASET)
    yield f"datasets.{key}: {kind} is {DATASET}, which pairs by name and checks each pair."


def _paths(paths: Section) -> Iterator[str]:
    key = paths.pop("param_key", "params")
    if paths.get("pretrain_network_g"):
        yield f"path.param_key_g is {paths.setdefault('param_key_g', key)}."
    if paths.pop("strict_load_g", None) is False:
        yield "strict_load_g is left out: weights that do not fit the network are refused."


def _validation(val: Section, notes: list[str], fork: str) -> Iterator[str]:
    val.pop("max_minibatch", None)  # one image at a time gives the same result
    if not val.pop("use_image", True):
        yield f"use_image: false is val.rounded: {str(val.setdefault('rounded', False)).lower()}."
        notes.append(f"Unrounded results are clipped to [0, 1] before scoring, which {fork}'s fork may not do.")
    if not val.pop("rgb2bgr", True):
        notes.append("rgb2bgr: false is not followed. Luma always takes the channels in their true order.")
    tiling = [val.pop(key, None) for key in ("grids", "crop_size_h", "crop_size_w", "crop_size")]
    if tiling[0]:
        notes.append(f"grids is not followed: images are restored whole, where {fork}'s fork tiles them.")
    for name, metric in (val.get("metrics") or {}).items():
        if metric.get("type") == "calculate_ssim":
            metric["type"] = "udbm_fork_ssim"
            yield f"val.metrics.{name}: the fork's calculate_ssim is udbm_fork_ssim, not BasicSR's."
            notes.append(f"{name} follows the definition in {fork}'s fork, but has not been checked against its code.")
