"""Our metrics in BasicSR's calling convention: `img` and `img2` are uint8 BGR arrays."""

import inspect
import math
import threading
from collections.abc import Mapping
from functools import cache
from typing import Any

import cv2
import numpy as np
import torch

from udbm_plugin.config.schema import Metric
from udbm_plugin.data.images import to_tensor
from udbm_plugin.errors import UdbmError, suggest
from udbm_plugin.evaluation import metrics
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
    except ImportError as error:
        raise UdbmError(
            f"The metric {name} needs pyiqa. Run `pip install '.[iqa]'` in the checkout, or remove the metric."
        ) from error
    try:
        return pyiqa.create_metric(name)
    except (OSError, AssertionError, RuntimeError) as error:
        raise UdbmError(
            f"pyiqa cannot load {name}: {error}. Check the name, and that its weights can be downloaded."
        ) from error


def udbm_pyiqa(img: np.ndarray, name: str, img2: np.ndarray | None = None, better: str = "higher") -> float:
    """A no-reference metric of pyiqa's, such as maniqa, liqe, musiq or hyperiqa."""
    with _pyiqa_lock, torch.random.fork_rng(devices=[]):
        model = _pyiqa_model(name)
        torch.default_generator.manual_seed(0)  # some take random crops
        return float(model(to_tensor(_swap_colours(img))[None]))


METRICS = (udbm_psnr, udbm_ssim, udbm_niqe, udbm_pyiqa)


class Scorer:
    """The metrics of `val.metrics`, on uint8 RGB arrays."""

    def __init__(self, options: Mapping[str, Metric]) -> None:
        self.options, self.functions = options, {}
        trial = np.random.default_rng(0).integers(0, 256, (2, 224, 224, 3), np.uint8)
        self.needs_target: set[str] = set()
        self.lower_is_better: set[str] = set()
        for name, metric in options.items():
            self.functions[name] = registered("metric", metric.type)
            signature = inspect.signature(self.functions[name])
            target = signature.parameters.get("img2")
            if target is not None and target.default is target.empty:
                self.needs_target.add(name)
            if metric.better == "lower" or "niqe" in metric.type:
                self.lower_is_better.add(name)
            arguments = {key: value for key, value in metric.arguments.items() if key != "better"}
            try:
                require_arguments(self.functions[name], arguments)
                if self.functions[name].__module__.startswith("basicsr.metrics"):  # these swallow any key
                    for key in arguments.keys() - signature.parameters.keys():
                        raise UdbmError(f"unknown key '{key}'. {suggest(key, signature.parameters)}")
            except UdbmError as error:
                raise UdbmError(f"val.metrics.{name}: {error}") from error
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
        return result

    def _arguments(self, name: str, image: object, target: object) -> dict[str, Any]:
        settings = {key: value for key, value in self.options[name].arguments.items() if key != "better"}
        return {"img": image, **({"img2": target} if name in self.needs_target else {}), **settings}

    def __call__(self, image: np.ndarray, target: np.ndarray | None, names: list[str] | None) -> dict[str, float]:
        """The metrics in `names`, or all. Those that need a target are left out if there is none."""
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
