"""Our metrics in BasicSR's calling convention: `img` and `img2` are BGR arrays from 0 to 255."""

import inspect
import math
import threading
from collections.abc import Mapping
from functools import cache
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor

from udbm_plugin.config.schema import Metric
from udbm_plugin.data.images import to_array, to_tensor
from udbm_plugin.errors import UdbmError, suggest
from udbm_plugin.evaluation import metrics
from udbm_plugin.gpus import gpu_trouble
from udbm_plugin.packages import INSTALL_PYIQA
from udbm_plugin.registries import registered
from udbm_plugin.signatures import defaults, require_arguments

_NIQE_BLOCK = 96
_pyiqa_lock = threading.Lock()


def _swap_colours(image: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(image, cv2.COLOR_BGR2RGB)


def udbm_psnr(img: np.ndarray, img2: np.ndarray, color: metrics.Color = "y", better: str = "higher") -> float:
    return metrics.psnr(_swap_colours(img), _swap_colours(img2), color)


def udbm_ssim(img: np.ndarray, img2: np.ndarray, color: metrics.Color = "y", better: str = "higher") -> float:
    return metrics.ssim(_swap_colours(img), _swap_colours(img2), color)


def udbm_skimage_ssim(img: np.ndarray, img2: np.ndarray, better: str = "higher") -> float:
    return metrics.skimage_ssim(img, img2)


def udbm_fork_ssim(
    img: np.ndarray, img2: np.ndarray, crop_border: int = 0, test_y_channel: bool = False, better: str = "higher"
) -> float:
    """What NAFNet's and Restormer's forks call `calculate_ssim`."""
    if 2 * crop_border >= min(img.shape[:2]):
        raise UdbmError("crop_border leaves nothing of the image. Lower it.")
    img, img2 = (image[crop_border : -crop_border or None, crop_border : -crop_border or None] for image in (img, img2))
    return udbm_ssim(img, img2) if test_y_channel else metrics.volume_ssim(img, img2)


def udbm_niqe(img: np.ndarray, img2: np.ndarray | None = None, better: str = "lower") -> float:
    """BasicSR's NIQE, with a message in place of its crash on small images."""
    from basicsr.metrics import calculate_niqe

    if (img.shape[0] // _NIQE_BLOCK) * (img.shape[1] // _NIQE_BLOCK) < 2:
        raise UdbmError(f"NIQE needs two blocks of {_NIQE_BLOCK}×{_NIQE_BLOCK} pixels. Remove the image or the metric.")
    return calculate_niqe(img, crop_border=0)


@cache
def _pyiqa_model(name: str) -> Any:
    try:
        import pyiqa

        return pyiqa.create_metric(name, device="cpu" if gpu_trouble() else None)
    except ImportError as error:  # some metrics import more when they are built
        raise UdbmError(
            f"The metric {name} needs pyiqa: {error}. Run `{INSTALL_PYIQA}`, or remove the metric."
        ) from error
    except (OSError, AssertionError, RuntimeError) as error:
        raise UdbmError(
            f"pyiqa cannot load {name}: {str(error).rstrip('.')}. "
            "Check the name, and that its weights can be downloaded."
        ) from error


def _pyiqa_traits(name: str) -> tuple[bool, bool]:
    """Whether the metric needs a target, and whether lower is better."""
    with _pyiqa_lock, torch.random.fork_rng(devices=[]):
        model = _pyiqa_model(name)
    return model.metric_mode == "FR", model.lower_better


def udbm_pyiqa(img: np.ndarray, name: str, img2: np.ndarray | None = None, better: str = "higher") -> float:
    """A metric of pyiqa's: one without a reference, such as maniqa or liqe, or one with, such as lpips."""
    images = [img]
    if _pyiqa_traits(name)[0]:
        if img2 is None:
            raise UdbmError(f"{name} compares an image with its target. Give the set targets, or remove the metric.")
        images.append(img2)
    with _pyiqa_lock, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)  # some take random crops
        try:
            return float(_pyiqa_model(name)(*(to_tensor(_swap_colours(x) / np.float32(255))[None] for x in images)))
        except (AssertionError, RuntimeError, ValueError) as error:  # mostly, an image smaller than the metric's window
            raise UdbmError(
                f"{name} cannot score an image of {img.shape[1]}×{img.shape[0]} pixels: {str(error).rstrip('.')}. "
                "Remove the image or the metric."
            ) from error


METRICS = (udbm_psnr, udbm_ssim, udbm_skimage_ssim, udbm_fork_ssim, udbm_niqe, udbm_pyiqa)


class Scorer:
    """The metrics of `val.metrics`, on RGB arrays from 0 to 255."""

    def __init__(self, options: Mapping[str, Metric], rounded: bool = True) -> None:
        self.options, self.rounded, self.functions = options, rounded, {}
        trial = np.random.default_rng(0).integers(0, 256, (2, 224, 224, 3), np.uint8)
        self.needs_target: set[str] = set()
        self.lower_is_better: set[str] = set()
        for name, metric in options.items():
            self.functions[name] = registered("metric", metric.type)
            signature = inspect.signature(self.functions[name])
            target = signature.parameters.get("img2")
            needs_target, lower = target is not None and target.default is target.empty, "niqe" in metric.type
            arguments = {key: value for key, value in metric.arguments.items() if key != "better"}
            try:
                require_arguments(self.functions[name], arguments)
                if self.functions[name].__module__.startswith("basicsr.metrics"):  # these swallow any key
                    for key in arguments.keys() - signature.parameters.keys():
                        raise UdbmError(f"unknown key '{key}'. {suggest(key, signature.parameters)}")
                if self.functions[name] is udbm_pyiqa and "name" in arguments:
                    needs_target, lower = _pyiqa_traits(str(arguments["name"]))
            except UdbmError as error:
                raise UdbmError(f"val.metrics.{name}: {error}") from error
            if needs_target:
                self.needs_target.add(name)
            if lower or metric.better == "lower":
                self.lower_is_better.add(name)
            try:
                self.functions[name](**self._arguments(name, *trial))
            except (TypeError, ValueError, AssertionError) as error:
                raise UdbmError(f"val.metrics.{name}: {metric.type} fails on a trial image. {error}") from error

    def protocol(self) -> dict[str, dict[str, Any]]:
        """Each metric's settings with the defaults filled in, so that equal protocols compare equal."""
        result = {}
        for name, metric in self.options.items():
            usual = {k: v for k, v in defaults(self.functions[name]).items() if isinstance(v, str | int | float)}
            better = "lower" if name in self.lower_is_better else "higher"
            result[name] = {"type": metric.type, **usual, **metric.arguments, "better": better}
            result[name] |= {} if self.rounded else {"rounded": False}
        return result

    def levels(self, image: Tensor, white: int | None, exact: bool = False) -> np.ndarray:
        """A 3×H×W tensor as it is scored. `white` is its set's if that is deep, and an `exact` one is not a result."""
        if white is None and (self.rounded or exact):
            return to_array(image)
        image = image.clamp(0, 1)
        if white and (self.rounded or exact):
            image = (image * white).round_() / white
        return (255 * image).permute(1, 2, 0).contiguous().cpu().numpy()

    def _arguments(self, name: str, image: object, target: object) -> dict[str, Any]:
        settings = {key: value for key, value in self.options[name].arguments.items() if key != "better"}
        return {"img": image, **({"img2": target} if name in self.needs_target else {}), **settings}

    def __call__(self, image: np.ndarray, target: np.ndarray | None, names: list[str] | None) -> dict[str, float]:
        """The metrics in `names`, or all. Those that need a target are left out if there is none."""
        if target is not None and image.dtype != target.dtype:
            image, target = image.astype(np.float32, copy=False), target.astype(np.float32, copy=False)
        image, target = _swap_colours(image), None if target is None else _swap_colours(target)
        scores = {}
        for name, function in self.functions.items():
            if (names is None or name in names) and (target is not None or name not in self.needs_target):
                try:
                    scores[name] = float(function(**self._arguments(name, image, target)))
                except (np.linalg.LinAlgError, IndexError):  # BasicSR's NIQE, on a small or flat image
                    scores[name] = math.nan
                if math.isnan(scores[name]):
                    raise UdbmError(f"{name} is undefined, as the image is too small or flat. Remove it or the metric.")
        return scores
