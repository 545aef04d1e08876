"""`train.compile`: whether to run compiled. It is settled at the first step of a stage or phase, for all ranks."""

import logging
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from udbm_plugin import distributed
from udbm_plugin.networks import fusion
from udbm_plugin.networks.fusion import Choice, Fusion, Trial
from udbm_plugin.training.rehearsal import Outcome, rehearse, rehearsing

logger = logging.getLogger("basicsr")
FEWEST_STEPS = 100  # a shorter stage is not even timed


def gradient_limit(dtype: torch.dtype, device: torch.device) -> float:
    """For `Outcome.gap`. A GPU's fp32 convolutions may be TF32."""
    return 0.25 if dtype == torch.bfloat16 else 0.05 if device.type == "cuda" else 0.01


class Compiling:
    def __init__(self, choice: Choice, device: torch.device, end: int) -> None:
        self.choice, self.fusion, self.settled = choice, Fusion(), False
        name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
        self._question = f"{choice} on {name} until {end}"
        self.record: dict[str, bool] = {}
        """For the training state. A resumed run keeps its answer, since compiled code rounds differently."""
        self.trial: Trial | None = None

    def settle(self, model: Any, steps: int) -> None:
        """`model` has been fed a batch, and has this many `steps` left at this shape."""
        self.settled, known = True, distributed.gather(self.record.get(self._question))[0]  # cards' names may differ
        choice = self.choice if known is None else known
        if choice is True or (choice == "auto" and steps >= FEWEST_STEPS):
            with rehearsing(model):
                self.trial = self._try(model, choice, steps)
        self.fusion.on = self.trial is not None and self.trial.wins(choice)
        if self.trial is None or self.trial.failure is None:  # after a failure, the next start tries again
            self.record = {self._question: self.fusion.on}
        if self.trial is not None:
            (logger.warning if self.trial.failure else logger.info)(self.trial.report(self.fusion.on))
        elif known is False and self.choice:
            logger.info("Running eagerly, as before the run was resumed.")

    def _try(self, model: Any, choice: Choice, steps: int) -> Trial | None:
        parts, rows = model.batch_parts(), range(len(model.lq))
        one_of_each_size = list({len(rows[part]): part for part in parts}.values())
        work = partial(rehearse, model, one_of_each_size)
        if choice == "auto":
            share = sum(len(rows[part]) for part in one_of_each_size) / len(rows)
            pace = min(fusion.seconds(work, model.device) for _ in range(2)) / share
            if steps * max(distributed.gather(pace)) < fusion.WORTH_SECONDS:
                return None
        logger.info("Compiling the step, which can take a few minutes. `train.compile: false` skips this.")
        limit = gradient_limit(model.dtype, model.device)
        trials = distributed.gather(self.fusion.trial(work, Outcome.gap, limit, model.device))
        slowest = replace(max(trials, key=lambda trial: trial.fused), eager=max(trial.eager for trial in trials))
        return next((trial for trial in trials if trial.failure), slowest)
