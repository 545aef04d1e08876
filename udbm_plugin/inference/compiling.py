"""`val.compile`: whether the images of one size run compiled."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable

import torch

from udbm_plugin.inference.restorer import Restoration, Restorer
from udbm_plugin.inference.runner import WHOLE_PIXELS
from udbm_plugin.networks import fusion
from udbm_plugin.networks.trials import Choice

logger = logging.getLogger("basicsr")
_SAMPLE = 3  # images of a size that `auto` times first
_MOST_SIZES = 8
_LIMITS = {torch.float32: 10 ** (-90 / 20), torch.bfloat16: 10 ** (-50 / 20)}


class SizeCompiling:
    def __init__(self, restorer: Restorer, choice: Choice) -> None:
        self.restorer, self.choice = restorer, choice
        self.times: dict[torch.Size, list[float]] = defaultdict(list)
        self.compiled: dict[torch.Size, bool] = {}
        self.failed = False

    def run(self, restore: Callable[[], Restoration], size: torch.Size, left: int) -> Restoration:
        """Call `restore`, which uses the restorer on an image of `size`. The set has `left` images after it."""
        switch, device = self.restorer.runner.fusion, self.restorer.device
        if self._is_worth_trying(size, left):
            logger.info(f"Compiling for images of {size[-1]}×{size[-2]}. `val.compile: false` skips this.")
            trial = switch.trial(restore, _gap, _LIMITS[self.restorer.dtype], device)
            self.compiled[size], self.failed = trial.wins(self.choice), trial.failure is not None
            (logger.warning if self.failed else logger.info)(switch.report(trial, self.compiled[size]))
        start = time.perf_counter()
        with switch.switched(self.compiled.get(size, False)):
            done = restore()  # which waits for the device
        self.times[size].append(time.perf_counter() - start)
        return done

    def _is_worth_trying(self, size: torch.Size, left: int) -> bool:
        if not self.choice or self.failed or size in self.compiled or len(self.compiled) >= _MOST_SIZES:
            return False
        if size[-2] * size[-1] > WHOLE_PIXELS:  # only the engine's strips keep a large image's memory small
            return False
        times = self.times[size]
        if self.choice is True or len(times) < _SAMPLE:
            return self.choice is True
        share = len(times) / sum(map(len, self.times.values()))
        return left * share * min(times) >= fusion.WORTH_SECONDS


def _gap(first: Restoration, second: Restoration) -> float:
    return float((first.image - second.image).square().mean().sqrt())
