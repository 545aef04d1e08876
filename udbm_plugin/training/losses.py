"""The losses that options name, and two that BasicSR lacks."""

import inspect

import torch
from torch import Tensor, nn

from udbm_plugin.config.schema import Training
from udbm_plugin.errors import UdbmError
from udbm_plugin.networks.spec import Stage
from udbm_plugin.registries import registered
from udbm_plugin.sections import OpenSection
from udbm_plugin.signatures import require_arguments

Losses = dict[str, Tensor]
"""By the names that the log shows. Each is a scalar, or has one value per sample."""


class PSNRLoss(nn.Module):
    """NAFNet's loss: each image's mean squared error in decibels, so that easy tasks count as much as hard ones.

    `eps` is added to that error. A larger one keeps images that are nearly right from crowding out the others.
    `toY` takes the error of BT.601 luma.
    """

    def __init__(self, loss_weight: float = 1.0, reduction: str = "mean", toY: bool = False, eps: float = 1e-8) -> None:
        super().__init__()
        if reduction != "mean":
            raise ValueError("its reduction is always mean")
        self.loss_weight, self.on_luma, self.eps = loss_weight, toY, eps

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        error = output - target
        if self.on_luma:
            error = (65.481 * error[:, 0] + 128.553 * error[:, 1] + 24.966 * error[:, 2]) / 255
        return self.loss_weight * 10 * (error.square().flatten(1).mean(1) + self.eps).log10().mean()


class FFTLoss(nn.Module):
    """The mean size of the error's Fourier coefficients, scaled so that for white noise it is near the L1 loss.

    A wrong exposure is only a few coefficients. So its error, which no network can remove, does not drown out detail.
    """

    def __init__(self, loss_weight: float = 1.0) -> None:
        super().__init__()
        self.loss_weight = loss_weight

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        return self.loss_weight * torch.fft.rfft2(output - target, norm="ortho").abs().mean()


def _batchable() -> tuple[object, ...]:
    """The losses that are known to work under `torch.vmap`."""
    return PSNRLoss, FFTLoss, *(registered("loss", name) for name in ("L1Loss", "MSELoss", "CharbonnierLoss"))


class Criterion(nn.Module):
    """A registered loss, taken one sample at a time if `per_sample`."""

    def __init__(self, key: str, options: OpenSection, per_sample: bool = True) -> None:
        super().__init__()
        loss = registered("loss", options.type)
        arguments = options.model_dump(exclude={"type", "stages", "per_sample"})
        self.weight, self.per_sample = arguments.pop("loss_weight", None), per_sample
        if self.weight is not None and "loss_weight" in inspect.signature(loss).parameters:
            arguments["loss_weight"], self.weight = self.weight, None
        try:
            require_arguments(loss, arguments)
            self.loss = loss(**arguments)
        except (TypeError, ValueError, OSError) as error:
            raise UdbmError(f"train.{key}: cannot build {options.type}: {error}. Correct its settings.") from error
        # WeightedTVLoss, for one, takes no target, and would take it for a map of weights.
        names = list(inspect.signature(getattr(self.loss, "forward", self.loss)).parameters)
        self.inputs = 1 if names[1:2] == ["weight"] or (len(names) == 1 and names != ["args"]) else 2

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        if self.per_sample and output.is_cuda and type(self.loss) in _batchable():  # a loop would launch far more
            value = torch.vmap(self._value)(output[:, None], target[:, None])
        elif self.per_sample:
            value = torch.stack([self._value(*pair) for pair in zip(output.split(1), target.split(1), strict=True)])
        else:
            value = self._value(output, target)
        return value if self.weight is None else self.weight * value

    def _value(self, *images: Tensor) -> Tensor:
        value = self.loss(*images[: self.inputs])
        if isinstance(value, tuple):  # PerceptualLoss gives two terms, either of which may be None
            return torch.stack([term for term in value if term is not None]).sum()
        return value.mean()


class Criteria:
    """`pixel` is `train.pixel_opt`. `further` gives the other losses in `train`."""

    def __init__(self, train: Training, device: torch.device) -> None:
        self.pixel = Criterion("pixel_opt", train.pixel_opt).to(device)
        self._further: dict[str, tuple[Criterion, list[Stage]]] = {}
        if train.perceptual_opt is not None:
            perceptual = Criterion("perceptual_opt", train.perceptual_opt, per_sample=False)
            self._further["l_percep"] = perceptual.to(device), ["bridge", "network"]
        for name, loss in train.losses.items():
            if f"l_{name}" in ("l_pix", "l_nll", *self._further):
                raise UdbmError(f"train.losses.{name}: another loss is logged as l_{name}. Rename this one.")
            self._further[f"l_{name}"] = Criterion(f"losses.{name}", loss, loss.per_sample).to(device), loss.stages

    @property
    def modules(self) -> list[nn.Module]:
        return [self.pixel, *(loss for loss, _ in self._further.values())]

    def further(self, stage: Stage, output: Tensor, target: Tensor) -> Losses:
        """On images in [0, 1]."""
        return {name: loss(output, target) for name, (loss, stages) in self._further.items() if stage in stages}
