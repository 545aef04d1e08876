"""`train.compile` and `train.cuda_graphs`. Both are settled at the first step of a stage or phase, for all ranks."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from udbm_plugin import distributed
from udbm_plugin.memory import free_memory, peak_memory, reset_peak, used_memory
from udbm_plugin.networks import fusion, trials
from udbm_plugin.networks.fusion import Fusion
from udbm_plugin.networks.trials import Choice, Switch, Trial
from udbm_plugin.training.rehearsal import Outcome, rehearse, rehearsing
from udbm_plugin.training.replay import Replay, is_replayable

logger = logging.getLogger("basicsr")
FEWEST_STEPS = 100  # a shorter stage is not even timed
_ROOM = 2.5  # times a step's memory: graphs keep theirs for good, and validation or a plain step must fit beside it


def gradient_limit(dtype: torch.dtype, device: torch.device) -> float:
    """For `Outcome.gap`. A GPU's fp32 convolutions may be TF32."""
    return 0.25 if dtype == torch.bfloat16 else 0.05 if device.type == "cuda" else 0.01


class Compiling:
    def __init__(self, choice: Choice, device: torch.device, end: int) -> None:
        self.choice, self.fusion, self.replay, self.settled = choice, Fusion(), Replay(), False
        name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
        self._question = f"{choice} on {name} until {end}"
        self.record: dict[str, bool] = {}
        """For the training state. A resumed run keeps its answer, since compiled code rounds differently."""
        self.trial: Trial | None = None

    def stand_in(self, network: nn.Module) -> Callable[..., Tensor]:
        """What to call in place of `network`."""
        return self.replay.stand_in(network, self.fusion.stand_in(network))

    def settle(self, model: Any, steps: int) -> None:
        """`model` has been fed a batch, and has this many `steps` left at this shape."""
        self.settled = True
        self._settle_fusion(model, steps)
        if model.device.type == "cuda" and model.options.train.cuda_graphs and steps >= FEWEST_STEPS:
            self._settle_replay(model)

    def _settle_fusion(self, model: Any, steps: int) -> None:
        known = distributed.gather(self.record.get(self._question))[0]  # cards' names may differ
        choice = self.choice if known is None else known
        if choice is True or (choice == "auto" and steps >= FEWEST_STEPS):
            with rehearsing(model):
                self.trial = self._try(model, choice, steps)
        self.fusion.on = self.trial is not None and self.trial.wins(choice)
        if self.trial is None or self.trial.failure is None:  # after a failure, the next start tries again
            self.record = {self._question: self.fusion.on}
        if self.trial is not None:
            _log(self.fusion, self.trial)
        elif known is False and self.choice:
            logger.info("Running eagerly, as before the run was resumed.")

    def _try(self, model: Any, choice: Choice, steps: int) -> Trial | None:
        work, share = _rehearsal(model)
        if choice == "auto":
            pace = min(trials.seconds(work, model.device) for _ in range(2)) / share
            if steps * max(distributed.gather(pace)) < fusion.WORTH_SECONDS:
                return None
        logger.info("Compiling the step, which can take a few minutes. `train.compile: false` skips this.")
        return _shared_trial(self.fusion, model, work)

    def _settle_replay(self, model: Any) -> None:
        if not is_replayable(model.network):
            logger.info("Running without CUDA graphs, which are for our own archs, unchanged and without hooks.")
            return
        work, device = _rehearsal(model)[0], model.device
        with rehearsing(model):
            work()  # cuDNN's search takes far more memory than a step
            before = used_memory(device)
            reset_peak(device)
            work()
            if not all(distributed.gather(_ROOM * (peak_memory(device) - before) < free_memory(device))):
                logger.info("Running without CUDA graphs, for which too little memory is free.")
                return
            trial = _shared_trial(self.replay, model, work)
        self.replay.on = trial.wins("auto")
        _log(self.replay, trial)
        if not self.replay.on:
            self.replay = Replay()
        torch.cuda.empty_cache()


def _rehearsal(model: Any) -> tuple[Callable[[], Outcome], float]:
    """Of one part of each size, and their share of the batch."""
    rows = range(len(model.lq))
    parts = list({len(rows[part]): part for part in model.batch_parts()}.values())
    return partial(rehearse, model, parts), sum(len(rows[part]) for part in parts) / len(rows)


def _shared_trial(switch: Switch, model: Any, work: Callable[[], Outcome]) -> Trial:
    """Any rank's failure, or else the slowest times."""
    found = distributed.gather(switch.trial(work, Outcome.gap, gradient_limit(model.dtype, model.device), model.device))
    slowest = replace(max(found, key=lambda trial: trial.on), off=max(trial.off for trial in found))
    return next((trial for trial in found if trial.failure), slowest)


def _log(switch: Switch, trial: Trial) -> None:
    (logger.warning if trial.failure else logger.info)(switch.report(trial, switch.on))
