"""What the benchmarks share: timing, test pictures and models."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import cv2
import numpy as np
import torch
from reference import SIZES, Reference
from skimage import data
from torch import Tensor

from udbm_plugin.data.degradations import degrade
from udbm_plugin.data.images import write_image
from udbm_plugin.networks.checkpoint import weights_of, write_checkpoint
from udbm_plugin.networks.convert import convert

CHECKOUT = Path(__file__).resolve().parents[1]


@dataclass(frozen=True)
class Result:
    work: str
    baseline: float | None
    """Seconds, as is `ours`."""
    ours: float | None
    note: str = ""
    accurate: bool = True


@dataclass(frozen=True)
class Bench:
    device: torch.device
    folder: Path

    def race(self, *calls: Callable[[], object], rounds: int = 3, warm: bool = True, pause: float = 0) -> list[float]:
        """Each call's median time. They take turns, so that a noisy machine slows them alike."""
        times: list[list[float]] = [[] for _ in calls]
        for _ in range(rounds + warm):
            for call, found in zip(calls, times, strict=True):
                time.sleep(pause)
                start = time.perf_counter()
                call()
                if self.device.type == "cuda":
                    torch.cuda.synchronize()
                found.append(time.perf_counter() - start)
        return [median(found[warm:]) for found in times]

    def reference(self, size: str) -> Reference:
        return Reference(*SIZES[size]).to(self.device)

    def model(self, size: str) -> Path:
        """The reference's weights, converted."""
        path = self.folder / f"{size}.safetensors"
        if not path.exists():
            pipeline = convert(*Reference(*SIZES[size]).save(self.folder))
            write_checkpoint(path, pipeline.spec, weights_of(pipeline))
        return path

    def pairs(self, count: int = 40) -> Path:
        """A folder with `input` and `target` PNGs of LOL's size."""
        folder = self.folder / f"pairs_{count}"
        for index in range(count if not folder.exists() else 0):
            clean = np.roll(picture(400, 600), 13 * index, axis=1)
            write_image(folder / "target" / f"{index}.png", clean)
            write_image(folder / "input" / f"{index}.png", degrade(clean, "rain", np.random.default_rng(index)))
        return folder


def picture(height: int, width: int) -> np.ndarray:
    return cv2.resize(data.coffee(), (width, height), interpolation=cv2.INTER_CUBIC)


def decibels(a: Tensor, b: Tensor) -> float:
    return float(-10 * (a.double() - b.double()).square().mean().log10())
