"""Whether training has gone wrong. Diverged weights are usually still finite, so only running them tells."""

import logging
from typing import Any

import torch
from torch import Tensor, nn

from udbm_plugin.errors import UdbmError
from udbm_plugin.networks.building import call
from udbm_plugin.networks.pipeline import Pipeline, to_signed, to_unit

_SAMPLES = 8
_LARGEST = 10  # a network's first three channels are an image or a difference of two, so a sound one's are under 2
_REMEDY = "Lower the learning rate, set train.precision to fp32 or check the data"
_GO_BACK = "give a checkpoint from before the collapse as path.resume_state"


class Health:
    """Restores the first samples of a stage at each save, and compares the error with the lowest so far."""

    def __init__(self) -> None:
        self.record: dict[str, Any] = {}
        """For the training state: the samples, their `lowest` error, and whether the last save had `collapsed`."""

    @property
    def collapsed(self) -> bool:
        return self.record.get("collapsed", False)

    def start(self, pipeline: Pipeline, lq: Tensor, gt: Tensor) -> None:
        self.record = {"lq": lq[:_SAMPLES].detach().clone(), "gt": gt[:_SAMPLES].detach().clone(), "collapsed": False}
        self.record["lowest"] = self._measure(pipeline)[0].nan_to_num(1)

    @torch.no_grad()
    def _measure(self, pipeline: Pipeline) -> tuple[Tensor, Tensor]:
        """The median error, and whether on every sample some network's mean output is NaN or far too large.

        A sound model can be far off on a few samples, as when it takes a clean crop of a night scene for a dark one.
        """
        device = next(pipeline.parameters()).device
        lq, gt = (self.record[side].to(device) for side in ("lq", "gt"))
        sizes = [lq.new_zeros(len(lq))]

        def run(network: nn.Module, x: Tensor, time: Tensor | None) -> Tensor:
            output = call(network, x, time)
            sizes.append(output[:, :3].abs().reshape(len(lq), -1).mean(1))
            return output

        noise = torch.randn(lq.shape, generator=torch.Generator().manual_seed(0)).to(device)
        restored = to_unit(pipeline.eval().restore(run, to_signed(lq), lambda: noise)[0])
        return (restored - gt).abs().mean((1, 2, 3)).median(), ~(torch.stack(sizes).amax(0) < _LARGEST).any()

    def check(self, versions: list[Pipeline], iteration: int, saved: int, regular: bool) -> None:
        """Refuse diverged weights, and note whether the last of `versions` has collapsed to a far larger error.

        Only `regular` saves lower the bar, so that the state does not depend on where a run was stopped.
        """
        if not self.record:
            return
        errors, diverged = zip(*map(self._measure, versions), strict=True)
        if any(diverged):
            resume = f"go on from the checkpoint of iteration {saved:,} with --auto_resume"
            raise UdbmError(
                f"Training has diverged by iteration {iteration:,}, so those weights were not saved. "
                f"{_REMEDY}, then {_GO_BACK if self.collapsed else resume if saved > 0 else 'start again'}."
            )
        error, lowest = errors[-1].cpu(), self.record["lowest"].cpu()
        self.record["collapsed"] = not error < 2 * lowest + 0.05
        if self.collapsed:
            logging.getLogger("basicsr").warning(
                f"Training has collapsed at iteration {iteration:,}: the fixed samples' error has gone from "
                f"{lowest:.3f} to {error:.3f}. No checkpoint is pruned until it recovers."
            )
        elif regular:
            self.record["lowest"] = torch.minimum(error, lowest)

    def require_sound(self) -> None:
        if self.collapsed:
            raise UdbmError(
                f"Training ended collapsed, so net_g_latest.pth was not written. {_REMEDY}, and {_GO_BACK}."
            )
