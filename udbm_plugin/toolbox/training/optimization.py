"""A stage's optimiser, learning rate and EMA. Nothing here waits for the device."""

import copy
import inspect
import math
import warnings
from typing import Any

import torch
from torch import Tensor, nn

from udbm_plugin.archs import UDBMArch
from udbm_plugin.errors import UdbmError, suggest
from udbm_plugin.inference.hardware import choose_dtype
from udbm_plugin.toolbox.options.schema import Optimizer, Scheduler, Training
from udbm_plugin.toolbox.training.muon import Muon, hidden_matrices


class LearningRate:
    """The rate of each step of a stage. It has no state to save: a resumed run replays BasicSR's scheduler."""

    def __init__(self, base: float, scheduler: Scheduler, warmup: int, steps: int) -> None:
        from basicsr.models import lr_scheduler

        self.base, self.warmup, self.steps, self.kind = base, warmup, steps, scheduler.type
        self.arguments = scheduler.arguments
        self.stock: Any = None
        for key, value in self.arguments.items():
            if not all(isinstance(item, int | float) for item in (value if isinstance(value, list) else [value])):
                raise UdbmError(f"train.scheduler.{key} must hold numbers, not {value!r}.")
        if self.kind in ("ConstantLR", "CosineLR"):
            self._require_keys(["eta_min"] if self.kind == "CosineLR" else [])
            return
        stock = getattr(lr_scheduler, "MultiStepRestartLR" if self.kind == "MultiStepLR" else self.kind)
        self._require_keys(
            [key for key in inspect.signature(stock).parameters if key not in ("optimizer", "last_epoch")]
        )
        try:
            self.stock = stock(torch.optim.SGD([torch.zeros(())], base), **self.arguments)
        except (TypeError, AssertionError) as error:
            raise UdbmError(f"train.scheduler: {error}. Correct its settings.") from error
        if sum(self.arguments.get("periods", [steps])) < steps - 1:
            raise UdbmError(f"train.scheduler: the periods end before a stage of {steps:,} iterations. Lengthen them.")

    def _require_keys(self, known: list[str]) -> None:
        for key in self.arguments:
            if key not in known:
                raise UdbmError(f"train.scheduler: {self.kind} has no '{key}'. {suggest(key, ['type', *known])}")

    def at(self, step: int) -> float:
        """Steps count from 1 and never go back."""
        rate = self.base
        if self.stock is not None:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # its stand-in optimiser never steps
                while self.stock.last_epoch < step - 1:
                    self.stock.step()
            rate = self.stock.get_last_lr()[0]
        elif self.kind == "CosineLR":
            floor = self.arguments.get("eta_min", 0)
            rate = floor + (rate - floor) * (1 + math.cos(math.pi * (step - 1) / self.steps)) / 2
        return self.base * step / self.warmup if step < self.warmup else rate


def _build_optimizers(network: nn.Module, options: Optimizer, precision: str) -> list[Any]:
    """Adam or AdamW, and after it Muon if that takes some of the weights."""
    matrices = hidden_matrices(network) if options.type == "Muon" else []
    taken = set(matrices)
    rest = [parameter for parameter in network.parameters() if parameter.requires_grad and parameter not in taken]
    arguments = options.model_dump(exclude={"type"}, exclude_none=True)
    if options.type != "Muon":
        return [getattr(torch.optim, options.type)(rest, fused=True, **arguments)]
    adam = torch.optim.Adam(rest, fused=True, **{**arguments, "weight_decay": 0})
    if not matrices:
        return [adam]
    dtype = choose_dtype(precision, matrices[0].device, known_safe=True)
    return [adam, Muon(matrices, options.lr, options.weight_decay or 0, dtype)]


class Optimization:
    def __init__(self, network: nn.Module, options: Optimizer, train: Training, steps: int, with_ema: bool) -> None:
        self.train = train
        self.parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
        self.optimizers = _build_optimizers(network, options, train.precision)
        self._slowed = network.state_weights if isinstance(network, UDBMArch) and train.state_rate < 1 else None
        self.rate = LearningRate(options.lr, train.scheduler, train.warmup_iter, steps)
        self.ema = copy.deepcopy(network).eval() if with_ema and train.ema_decay > 0 else None
        if self.ema is not None:
            self._averages: list[Tensor] = [p for p in self.ema.parameters() if p.requires_grad]
            self._buffers = list(zip(self.ema.buffers(), network.buffers(), strict=True))

    def load(self, states: list[dict[str, Any]]) -> None:
        """Take the saved optimisers' moments. Their settings stay those of the options."""
        if len(states) != len(self.optimizers):
            raise UdbmError("The optimiser cannot change to or from Muon in the middle of a stage. Set it as it was.")
        if states[0]["param_groups"][0]["amsgrad"] != self.optimizers[0].defaults["amsgrad"]:
            raise UdbmError("amsgrad cannot change in the middle of a stage. Set it as it was.")
        for optimizer, saved in zip(self.optimizers, states, strict=True):
            optimizer.load_state_dict({**optimizer.state_dict(), "state": saved["state"]})
            optimizer.param_groups[0]["lr"] = saved["param_groups"][0]["lr"]  # until the next step sets it

    @torch.no_grad()
    def step(self, step: int) -> Tensor:
        """Clip, step and average. Returns 1 if the gradient was not finite and nothing was changed, else 0."""
        norm = nn.utils.get_total_norm([p.grad for p in self.parameters if p.grad is not None], foreach=True)
        skipped = (~norm.isfinite()).float()
        before = None if self._slowed is None else self._slowed.clone()
        for optimizer in self.optimizers:
            optimizer.param_groups[0]["lr"] = self.rate.at(step)
            # The fused kernel reads these two on the device, as it does for a GradScaler.
            optimizer.found_inf = skipped
            if self.train.grad_clip is not None:
                optimizer.grad_scale = ((norm + 1e-6) / self.train.grad_clip).clamp(min=1)
            optimizer.step()
            optimizer.zero_grad()
        if self._slowed is not None and before is not None:
            self._slowed.lerp_(before, 1 - self.train.state_rate)
        if self.ema is not None:
            decay = min(self.train.ema_decay, (1 + step) / (10 + step) if self.train.ema_warmup else 1)
            # After a skipped step this moves towards weights that are still finite.
            torch._foreach_lerp_(self._averages, list[Tensor](self.parameters), 1 - decay)
            for average, buffer in self._buffers:
                average.copy_(torch.where(skipped > 0, average, buffer))
        return skipped
