"""The training step, and the passage from one stage to the next."""

import copy
import time
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from udbm_plugin.archs.layers import Recomputable
from udbm_plugin.data.randomness import seed_for
from udbm_plugin.errors import UdbmError
from udbm_plugin.inference.hardware import autocast, choose_dtype
from udbm_plugin.inference.networks import call
from udbm_plugin.inference.pipeline import Pipeline, to_signed
from udbm_plugin.toolbox import distributed
from udbm_plugin.toolbox.assembly import Span, plan_stages
from udbm_plugin.toolbox.loader import Batches
from udbm_plugin.toolbox.options.datasets import MixedSet
from udbm_plugin.toolbox.options.schema import Options
from udbm_plugin.toolbox.training.objective import Batch, Objective, draw_times
from udbm_plugin.toolbox.training.optimization import LearningRate, Optimization


@dataclass(frozen=True)
class Progress:
    """What happened since the last report."""

    span: Span
    loss: float
    task_losses: dict[str, float]
    skipped: int
    seconds_per_step: float
    images_per_second: float


class Trainer:
    def __init__(self, options: Options, pipeline: Pipeline, iteration: int, device: torch.device) -> None:
        """`iteration` is the last one done."""
        assert options.train is not None and options.manual_seed is not None
        self.options, self.train, self.seed = options, options.train, options.manual_seed
        self.pipeline, self.iteration, self.device = pipeline.to(device).eval(), iteration, device
        self.dtype = choose_dtype(self.train.precision, device, pipeline.is_ours)
        data, ranks = options.train_set, distributed.world_size()
        self.batches = Batches(self.train.global_batch or data.batch_size_per_gpu * ranks, distributed.rank(), ranks)
        self.tasks = list(data.tasks) if isinstance(data, MixedSet) else [data.name]
        self.objective = Objective(pipeline, self.train, self.seed, device)
        self.spans = plan_stages(self.train, pipeline.spec)
        for span in self.spans:  # a mistake in a later stage's schedule must show now
            LearningRate(1, self.train.scheduler, 0, span.end - span.start)
        for module in pipeline.modules():
            if isinstance(module, Recomputable):
                module.recompute = self.train.activation_checkpointing
        self._skips = torch.zeros(3, device=device)  # in a row, the longest such run, and since the last report
        self._totals = torch.zeros(2, len(self.tasks), device=device)  # loss and samples by task
        self._seconds, self._steps, self._mark = 0.0, 0, time.perf_counter()
        self.span: Span | None = None

    def span_of(self, iteration: int) -> Span:
        return next(span for span in self.spans if iteration <= span.end)

    def enter(self, span: Span) -> None:
        """Start a stage with a new optimiser, schedule and EMA. The other networks stay frozen."""
        self.span = span
        self.pipeline.spec = replace(self.pipeline.spec, stage=span.stage)
        self.network = self.pipeline.eval().trained_in(span.stage)
        last = span.stage in ("bridge", "network")
        optimizer = self.train.optim_g if last else self.train.optim_u or self.train.optim_g
        self.parallel = None
        if distributed.world_size() > 1:
            # They differ only in dimensions of size 1, where channels-last strides are ambiguous.
            warnings.filterwarnings("ignore", "Grad strides do not match bucket view strides")
            self.parallel = DistributedDataParallel(
                self.network, find_unused_parameters=self.options.find_unused_parameters
            )
        self.optimization = Optimization(self.network, optimizer, self.train, span.end - span.start, with_ema=last)
        self.forward: Callable[..., Tensor] = self.parallel or self.network
        if self.train.compile:
            torch._dynamo.config.suppress_errors = True
            self.forward = torch.compile(self.forward, dynamic=False)
        self._totals.zero_()
        self._seconds, self._steps = 0.0, 0

    def averaged(self) -> Pipeline:
        """The model to score and to restore with. It shares the live networks, but for the EMA of the last."""
        pipeline = copy.copy(self.pipeline)
        pipeline._modules = {
            name: (self.optimization.ema or network) if network is self.network else network
            for name, network in self.pipeline.named_children()
        }
        return pipeline

    def _run(self, network: nn.Module, x: Tensor, time: Tensor | None) -> Tensor:
        with autocast(self.device, self.dtype):
            return call(network, x, time, self.forward if network is self.network else None)

    def _images(self, images: Tensor) -> Tensor:
        images = images.to(self.device, non_blocking=True)
        if images.dtype == torch.uint8:  # N×H×W×3
            images = images.permute(0, 3, 1, 2) / 255
        return to_signed(images.contiguous(memory_format=torch.channels_last))

    def step(self, data: dict[str, Any]) -> None:
        """One optimiser step on this rank's share of the next global batch."""
        iteration = self.iteration + 1
        if self.span is None or iteration > self.span.end:
            self.enter(self.span_of(iteration))
        assert self.span is not None
        if not self.network.training:
            self.network.train()
        self._seed_dropout(iteration)
        lq, hq, counters = self._images(data["lq"]), self._images(data["gt"]), self.batches.counters(iteration)
        if lq.shape != hq.shape or lq.shape[1] != 3:
            raise UdbmError(f"Inputs and targets must be RGB of one size, not {lq.shape} and {hq.shape}. Use scale 1.")
        times = draw_times(self.seed, iteration, self.batches.size, self.train.terminal_share)[self.batches.slots]
        t = self._upload(torch.from_numpy(times))
        size, losses = self.options.train_set.batch_size_per_gpu, []
        for first in range(0, len(lq), size):
            part = slice(first, first + size)
            with self.parallel.no_sync() if self.parallel and part.stop < len(lq) else nullcontext():
                loss = self.objective(self.span.stage, self._run, Batch(lq[part], hq[part], t[part], counters[part]))
                total = loss.sum() * (self.batches.world_size / self.batches.size)  # DDP averages over the ranks
                # An infinite L1 loss has a finite gradient. This factor makes it NaN, on every rank.
                total.backward(1 + 0 * total.detach())
            losses.append(loss.detach())
        skipped = self.optimization.step(iteration - self.span.start)
        self.iteration = iteration
        self._record(torch.cat(losses), data.get("task") if len(self.tasks) > 1 else None, skipped)

    def _upload(self, values: Tensor) -> Tensor:
        return values.pin_memory().to(self.device, non_blocking=True) if self.device.type == "cuda" else values

    def _seed_dropout(self, iteration: int) -> None:
        seed = seed_for(self.seed, "dropout", iteration, self.batches.rank)
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def _record(self, losses: Tensor, tasks: Tensor | None, skipped: Tensor) -> None:
        finite = losses.isfinite()
        tasks = (
            torch.zeros_like(losses, dtype=torch.int64) if tasks is None else tasks.to(self.device, non_blocking=True)
        )
        self._totals.index_add_(1, tasks, torch.stack([torch.where(finite, losses, 0), finite.float()]))
        in_a_row = (self._skips[0] + 1) * skipped
        self._skips = torch.stack([in_a_row, torch.maximum(self._skips[1], in_a_row), self._skips[2] + skipped])
        self._steps += 1
        self._seconds += time.perf_counter() - self._mark
        self.restart_clock()

    def restart_clock(self) -> None:
        """Leave the time since the last step, spent on saving or validation, out of the pace."""
        self._mark = time.perf_counter()

    def require_progress(self) -> None:
        """Stop if too many steps in a row were skipped. This waits for the device."""
        if (longest := int(self._skips[1])) >= self.train.max_skipped:
            raise UdbmError(
                f"The loss or its gradient was not finite in {longest} steps in a row, before iteration "
                f"{self.iteration:,}. They were skipped, so the saved checkpoints are sound. Check the data, lower "
                "the learning rate or set train.precision to fp32, then resume with --auto_resume."
            )

    def report(self) -> Progress:
        """Every rank must call this. It waits for the device."""
        assert self.span is not None
        self.require_progress()
        sums, counts = torch.stack(distributed.gather(self._totals.cpu())).sum(0)
        pace = (self._seconds + time.perf_counter() - self._mark) / self._steps
        by_task = {
            name: float(total / count) for name, total, count in zip(self.tasks, sums, counts, strict=True) if count
        }
        progress = Progress(
            self.span, float(sums.sum() / counts.sum()), by_task, int(self._skips[2]), pace, self.batches.size / pace
        )
        self._totals.zero_()
        self._skips[2] = 0
        self._seconds, self._steps = 0.0, 0
        self.restart_clock()
        return progress
