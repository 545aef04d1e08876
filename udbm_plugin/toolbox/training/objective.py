"""Each stage's loss, per sample. The bridge's is Algorithm 1."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from udbm_plugin.bridge import uncertainty as measures
from udbm_plugin.data.randomness import rng_for, seed_for
from udbm_plugin.errors import UdbmError
from udbm_plugin.inference.networks import Run
from udbm_plugin.inference.pipeline import Pipeline, to_unit
from udbm_plugin.inference.spec import Stage
from udbm_plugin.registries import registered
from udbm_plugin.toolbox.options.schema import Training
from udbm_plugin.toolbox.options.sections import OpenSection


class Batch(NamedTuple):
    """Images in [-1, 1], each with its time and its sample counter."""

    lq: Tensor
    hq: Tensor
    t: Tensor
    counters: list[int]


def draw_times(seed: int, iteration: int, size: int, terminal_share: float) -> np.ndarray:
    """The times of a whole global batch: uniform, but for a share at t = 1 in random places."""
    rng = rng_for(seed, "time", iteration)
    times = rng.random(size, np.float32)
    times[rng.permutation(size)[: int(terminal_share * size + rng.random())]] = 1
    return times


def _build_loss(key: str, options: OpenSection) -> nn.Module:
    loss = registered("loss", options.type)
    try:
        return loss(**options.arguments)
    except (TypeError, ValueError, OSError) as error:
        raise UdbmError(f"train.{key}: cannot build {options.type}: {error}. Correct its settings.") from error


class Objective:
    def __init__(self, pipeline: Pipeline, train: Training, seed: int, device: torch.device) -> None:
        self.pipeline, self.seed = pipeline, seed
        self.pixel = _build_loss("pixel_opt", train.pixel_opt).to(device)
        self.perceptual = (
            _build_loss("perceptual_opt", train.perceptual_opt).to(device) if train.perceptual_opt else None
        )
        self.generator = torch.Generator(device)

    def __call__(self, stage: Stage, run: Run, batch: Batch) -> Tensor:
        pipeline, (lq, hq, t, _) = self.pipeline, batch
        if stage == "bridge":
            with torch.no_grad():
                u = pipeline.uncertainty(run, lq)
                x = pipeline.schedule(t.view(-1, 1, 1, 1), u).state(lq, hq, self.noise(batch))
            return self._compare(stage, pipeline.predict(run, x, lq, u, t), hq)
        with torch.set_grad_enabled(stage != "cap"):
            estimate = pipeline.estimate(run, lq)
        restored = lq - estimate.residual
        if stage == "cap":
            cap = pipeline.calibrate(run, restored)
            anchor = (cap.mean - restored).abs()  # keeps the mean at the frozen network's output
            return (measures.generalized_gaussian_nll(hq - cap.mean, cap.scale, cap.shape) + 10 * anchor).mean(
                (1, 2, 3)
            )
        if estimate.log_variance is not None:
            return measures.gaussian_nll(hq - restored, estimate.log_variance).mean((1, 2, 3))
        return self._compare(stage, restored, hq)

    def noise(self, batch: Batch) -> Tensor:
        """Each sample's ε depends only on its counter, not on the rank or the accumulation."""
        noise = batch.lq.new_empty(batch.lq.permute(0, 2, 3, 1).shape)
        for sample, counter in zip(noise, batch.counters, strict=True):
            sample.normal_(generator=self.generator.manual_seed(seed_for(self.seed, "noise", counter)))
        return noise.permute(0, 3, 1, 2)

    def _compare(self, stage: Stage, output: Tensor, target: Tensor) -> Tensor:
        sides = (to_unit(output), to_unit(target)) if stage == "network" else (output, target)
        losses = torch.stack([self.pixel(a, b).mean() for a, b in zip(*(side.split(1) for side in sides), strict=True)])
        if self.perceptual is not None and stage != "estimator":
            losses = losses + sum(
                term for term in self.perceptual(to_unit(output), to_unit(target)) if term is not None
            )
        return losses
