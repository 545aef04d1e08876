"""Learning-rate schedules."""

import math
import warnings
from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import torch

from udbm_plugin.config.schema import Scheduler
from udbm_plugin.errors import UdbmError
from udbm_plugin.signatures import require_arguments


class LearningRate:
    """The rate of each step of a stage. It has no state to save: a resumed run replays BasicSR's scheduler."""

    def __init__(self, base: float, scheduler: Scheduler, warmup: int, steps: int) -> None:
        from basicsr.models import lr_scheduler

        self.base, self.warmup, self.steps, self.arguments = base, warmup, steps, scheduler.arguments
        for key, value in self.arguments.items():
            if not all(isinstance(item, int | float) for item in (value if isinstance(value, list) else [value])):
                raise UdbmError(f"train.scheduler.{key} must hold numbers, not {value!r}.")
        formulas: dict[str, Any] = {
            "ConstantLR": self._constant,
            "CosineLR": self._cosine,
            "TrueCosineAnnealingLR": self._true_cosine,
            "CosineAnnealingRestartCyclicLR": self._cycles,
        }
        self.formula = formulas.get(scheduler.type)
        try:
            if self.formula is not None:
                require_arguments(self.formula, self.arguments, ["step"])
                self.formula(1, **self.arguments)
            else:
                stock = getattr(lr_scheduler, scheduler.type.replace("MultiStepLR", "MultiStepRestartLR"))
                require_arguments(stock, self.arguments, ["optimizer", "last_epoch"])
                self.stock: Any = stock(torch.optim.SGD([torch.zeros(())], base), **self.arguments)
        except (TypeError, ValueError, AssertionError, UdbmError) as error:
            raise UdbmError(f"train.scheduler: correct the settings of {scheduler.type}: {error}") from error
        if sum(self.arguments.get("periods", [steps])) < steps - 1:
            raise UdbmError(f"train.scheduler: the periods end before a stage of {steps:,} iterations. Lengthen them.")

    def at(self, step: int) -> float:
        """Steps count from 1 and never go back."""
        rate = self._replay(step) if self.formula is None else self.formula(step, **self.arguments)
        return self.base * step / self.warmup if step < self.warmup else rate

    def _constant(self, step: int) -> float:
        return self.base

    def _cosine(self, step: int, eta_min: float = 0) -> float:
        return self._true_cosine(step, self.steps, eta_min)

    def _true_cosine(self, step: int, T_max: float, eta_min: float = 0) -> float:
        if T_max <= 0:
            raise ValueError("a period must be above 0.")
        return eta_min + (self.base - eta_min) * (1 + math.cos(math.pi * (step - 1) / T_max)) / 2

    def _cycles(
        self,
        step: int,
        periods: Sequence[int],
        restart_weights: Sequence[float] = (1,),
        eta_mins: Sequence[float] = (0,),
    ) -> float:
        """As in BasicSR, a period's floor is reached one step after its end, and then the next one starts."""
        if not len(periods) == len(restart_weights) == len(eta_mins) or min(periods) <= 0:
            raise ValueError("give as many periods above 0 as restart_weights and eta_mins.")
        ends = list(accumulate(periods))
        index = bisect_left(ends, step - 1)
        period, floor = periods[index], eta_mins[index]
        return floor + restart_weights[index] * (self._true_cosine(step - ends[index] + period, period, floor) - floor)

    def _replay(self, step: int) -> float:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # its stand-in optimiser never steps
            while self.stock.last_epoch < step - 1:
                self.stock.step()
        return self.stock.get_last_lr()[0]
