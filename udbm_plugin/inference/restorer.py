"""The one path from an image to a restored image."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import torch
from torch import Tensor

from udbm_plugin.bridge.algorithms import require_sampling
from udbm_plugin.data import equalize as low_light
from udbm_plugin.errors import UdbmError
from udbm_plugin.files import SHIPPED
from udbm_plugin.hardware import Precision, choose_device, choose_dtype
from udbm_plugin.inference.ensemble import self_ensemble
from udbm_plugin.inference.runner import WHOLE_PIXELS, Runner
from udbm_plugin.networks.checkpoint import Checkpoint, read_checkpoint
from udbm_plugin.networks.pipeline import Pipeline, to_signed, to_unit
from udbm_plugin.networks.spec import ModelSpec

if TYPE_CHECKING:
    import numpy as np
    from PIL.Image import Image


@dataclass(frozen=True)
class Settings:
    """How to restore an image. `Restorer` takes each field as a keyword."""

    steps: int = 1
    eta: float = 0.0
    """0 samples as DDIM and 1 as DDPM. It matters only with several steps."""
    seed: int = 0
    strength: float = 1.0
    """A factor on the uncertainty map (Appendix J.2)."""
    equalize: bool | None = None
    """None equalises underexposed images, if the model was trained on equalised ones."""
    tlc: bool = False
    """Pool over windows of one and a half training crops instead of the whole image."""
    tile: bool = True
    """Let archs other than UDBM and NAFNet run in blended tiles above one megapixel."""
    ensemble: bool = field(default=False, repr=False)
    """Average the results of the image's eight flips and turns."""
    white_level: int | None = field(default=None, repr=False)
    """The value that is white in a 16-bit image. None follows the model's training data, or else takes 65535."""

    def identity(self) -> str:
        """Results record this, so a setting that is added later appears only where it is used."""
        return repr(self) + "".join(
            f", {key}={vars(self)[key]}" for key in ("ensemble", "white_level") if vars(self)[key]
        )

    def __post_init__(self) -> None:
        require_sampling(self.steps, self.eta)
        checks = {
            "seed must be a whole number from 0 to 2**63 - 1": isinstance(self.seed, int) and 0 <= self.seed < 2**63,
            "strength must be 0 or more": 0 <= self.strength < float("inf"),
            "tlc, tile and ensemble must be True or False": {self.tlc, self.tile, self.ensemble} <= {True, False},
            "white_level must be a whole number from 1 to 65535": self.white_level is None
            or self.white_level in range(1, 65536),
            "equalize must be True, False or None": self.equalize in (True, False, None),
        }
        if problems := [message for message, passed in checks.items() if not passed]:
            raise UdbmError("; ".join(problems) + ".")


@dataclass(frozen=True)
class Restoration[ImageT: (Tensor, np.ndarray, Image)]:
    image: ImageT
    uncertainty: Tensor
    """N×3×H×W, in [0, 1]. For a plain restorer, the size of its change to the image."""
    equalized: tuple[bool, ...]
    """For each image, whether it was equalised first."""
    verdicts: tuple[low_light.Verdict | None, ...] = ()
    """For each image, why or why not. None where there was no choice to make."""
    white_level: int | None = None
    """Of a 16-bit image that was taken to fill part of the range, as its result does."""


class Restorer:
    """Restores images with a trained model. An image's result depends only on its pixels and the settings."""

    def __init__(
        self,
        pipeline: Pipeline,
        device: str | torch.device = "auto",
        precision: Precision = "auto",
        cuda_graphs: bool = False,
    ) -> None:
        """Take over `pipeline`. `cuda_graphs` replays repeated sizes."""
        self.device = choose_device(device)
        self.dtype = choose_dtype(precision, self.device, pipeline.is_ours)
        self.pipeline = pipeline.to(self.device).eval()
        self.runner = Runner(self.pipeline, self.device, self.dtype, cuda_graphs)
        self._first_noise: tuple[tuple[int, torch.Size], Tensor, Tensor] | None = None

    @classmethod
    def load(
        cls,
        path: str | Path = SHIPPED,
        device: str | torch.device = "auto",
        precision: Precision = "auto",
        cuda_graphs: bool = False,
    ) -> Restorer:
        """Load the shipped model, a checkpoint of ours with its EMA weights, or NAFNet's or Restormer's own."""
        return cls.of(read_checkpoint(path), device, precision, cuda_graphs)

    @classmethod
    def of(
        cls, checkpoint: Checkpoint, device: str | torch.device, precision: Precision, cuda_graphs: bool
    ) -> Restorer:
        pipeline, path = checkpoint.pipeline(), checkpoint.path
        if pipeline.spec.estimator_only:
            warnings.warn(
                f"{path} was saved before its bridge was trained: the estimator restores alone.", stacklevel=3
            )
        return cls(pipeline, device, precision, cuda_graphs)

    @property
    def spec(self) -> ModelSpec:
        return self.pipeline.spec

    def __call__[ImageT: (Tensor, np.ndarray, Image)](
        self, image: ImageT, steps: int = 1, eta: float = 0.0, seed: int = 0, noise: Tensor | None = None, **more: Any
    ) -> ImageT:
        """The restored image, of the same type, size and depth. `restore` lists the inputs and further keywords."""
        return self.restore(image, noise=noise, steps=steps, eta=eta, seed=seed, **more).image

    def restore[ImageT: (Tensor, np.ndarray, Image)](
        self,
        image: ImageT,
        noise: Tensor | None = None,
        progress: Callable[[float], None] | None = None,
        **settings: Any,
    ) -> Restoration[ImageT]:
        """Restore an image, and also return its uncertainty map.

        `image` is an N×3×H×W or 3×H×W float tensor, RGB in [0, 1]; an H×W or H×W×C array of uint8, uint16 or
        floats in [0, 1], holding grey, grey and alpha, RGB or RGBA; or a PIL image.
        `noise` replaces the first standard normal draw, and is shaped like the image as a tensor.
        `progress` is called with the share of the work done. The other keywords are the fields of `Settings`.
        """
        chosen = Settings(**settings)
        with self.runner.sharing_cores(chosen.steps):
            return self._restore_any(image, noise, progress, chosen)

    def _restore_any[ImageT: (Tensor, np.ndarray, Image)](
        self, image: ImageT, noise: Tensor | None, progress: Callable[[float], None] | None, chosen: Settings
    ) -> Restoration[ImageT]:
        if isinstance(image, Tensor):
            return self._restore_batch(image, noise, progress, chosen)
        from udbm_plugin.inference.arrays import as_tensor

        (tensor, back, visible, white), verdict = as_tensor(image, chosen.white_level, self.spec.white_levels), None
        if visible is not None and chosen.equalize is None:  # a cut-out's hidden pixels are often black
            verdict = self.judge(tensor if visible.all() else tensor[:, visible, None])
            chosen = replace(chosen, equalize=verdict == "underexposed")
        result = self._restore_batch(tensor, noise, progress, chosen)
        verdicts = (verdict,) if verdict else result.verdicts
        return Restoration(cast(ImageT, back(result.image)), result.uncertainty, result.equalized, verdicts, white)

    def _restore_batch(
        self, images: Tensor, noise: Tensor | None, progress: Callable[[float], None] | None, settings: Settings
    ) -> Restoration[Tensor]:
        _check(images, noise)
        self.runner.require_room(images.shape[-2], images.shape[-1], settings.steps, settings.tlc)
        batch = images.detach().reshape(-1, 1, *images.shape[-3:])
        noises = [None] * len(batch) if noise is None else list(noise.reshape(batch.shape))
        passes = len(batch) * self.pipeline.passes(settings.steps) * (8 if settings.ensemble else 1)
        adjust = None if settings.strength == 1 else lambda u: settings.strength * u
        restored, maps, equalized, verdicts = [], [], [], []
        with self.runner.session(settings.tlc, settings.tile, lambda done: progress and progress(done / passes)) as run:

            def restore(lq: Tensor, first: Tensor | None) -> tuple[Tensor, Tensor]:
                draw = self.noise_source(lq, settings.seed, first)
                return self.pipeline.restore(run, lq, draw, settings.steps, settings.eta, adjust)

            for image, first in zip(batch, noises, strict=True):
                image = image.to(self.device, torch.float32, memory_format=torch.channels_last)
                verdicts.append(self.judge(image[0]) if settings.equalize is None else None)
                equalized.append(settings.equalize or verdicts[-1] == "underexposed")
                lq = to_signed(low_light.equalize(image[0])[None] if equalized[-1] else image)
                hq, u = self_ensemble(restore, lq, first) if settings.ensemble else restore(lq, first)
                if not hq.sum().isfinite():
                    raise UdbmError("The model gave NaN. Its weights are damaged or have diverged: use other weights.")
                restored.append(to_unit(hq))
                maps.append(u)
        result = torch.cat(restored).to(images.device, images.dtype).contiguous().view(images.shape)
        return Restoration(result, torch.cat(maps).to(images.device), tuple(equalized), tuple(verdicts))

    def judge(self, image: Tensor) -> low_light.Verdict | None:
        """Whether a 3×H×W image is like those that training equalised. None if it equalised none."""
        limits = low_light.Brightness(*self.spec.darkness or low_light.DARK)
        return low_light.judge(image, limits) if self.spec.equalize else None

    def noise_source(self, like: Tensor, seed: int, first: Tensor | None = None) -> Callable[[], Tensor]:
        """Standard normal draws for one image. They come from the CPU, so that every device gives the same result."""
        generator = torch.Generator().manual_seed(seed)
        fresh = True

        def place(noise: Tensor) -> Tensor:
            return noise.to(like.device, torch.float32, memory_format=torch.channels_last)

        def draw() -> Tensor:
            nonlocal fresh
            is_first, fresh = fresh, False
            if is_first and first is not None:
                return place(first)
            key, cached = (seed, like.shape), self._first_noise
            if is_first and cached is not None and cached[0] == key:  # the images of a set tend to share a size
                generator.set_state(cached[2])
                return cached[1]
            noise = place(torch.randn(like.shape, generator=generator, dtype=torch.float32, device="cpu"))
            if is_first and like.numel() <= 3 * WHOLE_PIXELS:
                self._first_noise = key, noise, generator.get_state()
            return noise

        return draw


def _check(images: Tensor, noise: Tensor | None) -> None:
    if images.ndim not in (3, 4) or images.shape[-3] != 3 or not images.numel() or not images.is_floating_point():
        raise UdbmError(f"Give an N×3×H×W float tensor, RGB in [0, 1], not {images.dtype} {tuple(images.shape)}.")
    low, high = images.min().item(), images.max().item()
    if not -0.25 <= low <= high <= 1.25:  # resampling may overshoot a little
        raise UdbmError(f"The image must lie in [0, 1], but it runs from {low:g} to {high:g}. Scale or clamp it.")
    if noise is not None and noise.squeeze().shape != images.squeeze().shape:
        raise UdbmError(f"The noise must have the image's shape {tuple(images.shape)}, not {tuple(noise.shape)}.")
    if noise is not None and not (noise.abs() < 1000).all():
        raise UdbmError("The noise holds NaN or huge values. Give standard normal noise, as from torch.randn.")
