"""`RestorationModel`"""

import logging
from collections.abc import Iterator
from contextlib import nullcontext
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn

from udbm_plugin import distributed
from udbm_plugin.data.randomness import seed_for, seed_global_generators
from udbm_plugin.errors import UdbmError
from udbm_plugin.evaluation import ranking, summaries
from udbm_plugin.evaluation.scores import SetScores
from udbm_plugin.hardware import autocast
from udbm_plugin.inference.compiling import SizeCompiling
from udbm_plugin.inference.restorer import Restorer
from udbm_plugin.memory import reset_peak
from udbm_plugin.models import portability
from udbm_plugin.models.staged_model import StagedModel
from udbm_plugin.networks.building import call, pad_to_multiple
from udbm_plugin.networks.pipeline import to_signed, to_unit
from udbm_plugin.networks.spec import ModelSpec
from udbm_plugin.training.accumulation import Accumulation
from udbm_plugin.training.forecast import relative_paces
from udbm_plugin.training.losses import Losses

logger = logging.getLogger("basicsr")


class RestorationModel(StagedModel):
    """Trains and scores any same-size arch. Its methods mean what they do in `SRModel`.

    `lq`, `gt` and `output` are N×3×H×W, RGB in [0, 1], on `device`.
    """

    lq: Tensor
    gt: Any
    """None in a set without targets."""
    output: Tensor
    uncertainty: Tensor | None = None
    tasks: Tensor | None = None

    # One step

    def update_learning_rate(self, current_iter: int, warmup_iter: int = -1) -> None:
        self.begin_iteration(current_iter)

    def begin_iteration(self, current_iter: int) -> None:
        """Set the stage and the rate, and seed the global generators, so that what is drawn resumes exactly."""
        if self.entered and current_iter == self.iteration:
            return
        span = next((span for span in self.spans if span.start < current_iter <= span.end), None)
        if span is None or current_iter <= self.iteration:
            raise UdbmError(f"Iterations go on from {self.iteration + 1:,} to train.total_iter, not at {current_iter}.")
        if self.resumed is not None and not self.entered:
            raise UdbmError("With path.resume_state, give that file's content to resume_training before any step.")
        if span != self.entered:
            self.enter_stage(span)
        if current_iter > self.batches.end:
            self.enter_phase(current_iter)
        if self.options.train.phases and current_iter == (batches := self.batches).start + 1:
            logger.info(f"Iterations {current_iter:,} to {batches.end:,}: {batches.size} crops of {batches.crop}².")
        self.iteration = current_iter
        self.optimization.set_rate(current_iter - span.start)
        self.seed_generators()

    def seed_generators(self) -> None:
        seed = seed_for(self.opt["manual_seed"], "dropout", self.iteration, self.batches.rank)
        seed_global_generators(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def feed_data(self, data: dict[str, Any]) -> None:
        def move(images: Tensor) -> Tensor:
            return images.to(self.device, non_blocking=True, memory_format=torch.channels_last)

        self.lq, self.gt = move(data["lq"]), move(data["gt"]) if "gt" in data else None
        self.uncertainty = None
        if self.is_train:
            self.last_data, self.tasks = data, data.get("task") if len(self.progress.tasks) > 1 else None
            self.fed, self.part = self.batches.holding(len(self.lq)), slice(None)

    def run(self, network: nn.Module, x: Tensor, time: Tensor | None = None) -> Tensor:
        """Call a network as training does: padded as it needs, in the run's precision, and in the fastest way."""
        with autocast(self.device, self.dtype):
            return call(network, x, time, self.compiling.stand_in(network))

    def compute_losses(self) -> Losses:
        """Set `output`, and return the losses to add up. `lq` and `gt` are the rows `part` of this rank's batch."""
        lq = to_signed(self.lq)
        self.output = to_unit(lq - self.pipeline.estimate(self.run, lq).residual)
        return {"l_pix": self.criteria.pixel(self.output, self.gt)} | self.further_losses()

    def further_losses(self) -> Losses:
        """Those of `train.losses` and `train.perceptual_opt`."""
        return self.criteria.further(self.stage, self.output, self.gt)

    def optimize_parameters(self, current_iter: int) -> None:
        """One optimiser step. One whose loss or gradient is not finite changes no weight."""
        self.begin_iteration(current_iter)
        self._require_pairs()
        if not self.keeper.health.record:
            self.keeper.health.start(self.averaged_pipeline(), self.lq, self.gt)
        if not self.network.training:
            self.network.train()
            self.parts.hold_statistics()
        if not self.compiling.settled:
            self._hold_trials()
        self.accumulate_gradients()
        self.updating = True
        skipped = self.optimization.step()
        if self.ema is not None:
            self.ema.update(current_iter - self.span.start, skipped)
        self.progress.record_step(current_iter, skipped)
        self.updating = False
        self.validator.scores.clear()
        self.__dict__.pop("restorer", None)

    def _hold_trials(self) -> None:
        """Before a phase's first step. They count towards neither its pace nor its peak memory."""
        # The loader's pinning thread has made 1 the default for new threads, such as the one for a GPU's backward pass.
        torch.set_num_threads(torch.get_num_threads())
        with self.progress.paused():
            self.paces = relative_paces(self) if self.forecasts else {}
            self.compiling.settle(self, self.batches.end - self.iteration + 1)
        reset_peak(self.device)

    def _require_pairs(self) -> None:
        if self.gt is None or self.lq.shape != self.gt.shape or self.lq.shape[1] != 3:
            raise UdbmError(f"Inputs and targets must be RGB of one size, here {tuple(self.lq.shape)}. Use scale 1.")

    def accumulate_gradients(self) -> None:
        """Go through the batch, `batch_size_per_gpu` samples at a time."""
        tasks, outputs = self.tasks if self.tasks is not None and len(self.tasks) == len(self.lq) else None, []
        for part, losses in self.backward_over(self.batch_parts(), self.accumulation):
            self.progress.record_losses(losses, None if tasks is None else tasks[part])
            outputs.append(self.output.detach())
        self.output = torch.cat(outputs)

    def batch_parts(self) -> list[slice]:
        size = self.batches.part
        return [slice(first, first + size) for first in range(0, len(self.lq), size)]

    def backward_over(self, parts: list[slice], accumulation: Accumulation) -> Iterator[tuple[slice, Losses]]:
        """Add each part's gradient, and yield its losses."""
        lq, gt = self.lq, self.gt
        self.fed = self.batches.holding(len(lq))
        try:
            for part in parts:
                self.part, self.lq, self.gt = part, lq[part], gt[part]
                yield part, accumulation.backward(self.compute_losses, len(self.lq), self.fed.size, part == parts[-1])
        finally:
            self.lq, self.gt = lq, gt

    def get_current_log(self) -> dict[str, float]:
        """Means since the last call, and whatever a subclass put in `log_dict`. Every rank must call this."""
        return self.progress.summary() | self.log_dict

    # Validation

    @cached_property
    def restorer(self) -> Restorer:
        """Of the current EMA weights."""
        val = self.options.val
        return Restorer(self.averaged_pipeline(), self.device, val.precision, val.cuda_graphs)

    @cached_property
    def _sizes(self) -> SizeCompiling:
        return SizeCompiling(self.restorer, self.options.val.compile)

    def test(self) -> None:
        val, (height, width) = self.options.val, self.lq.shape[2:]
        lq = pad_to_multiple(self.lq, val.window_size)
        restore = partial(self.restorer.restore, lq, equalize=False, tile=False, **val.sampling)
        done = self._sizes.run(restore, lq.shape, self.validator.left) if self.validator.strict else restore()
        self.output, self.uncertainty = (maps[..., :height, :width] for maps in (done.image, done.uncertainty))

    def get_current_visuals(self) -> dict[str, Tensor]:
        names = {"lq": "lq", "result": "output", "gt": "gt", "uncertainty": "uncertainty"}
        found = {key: getattr(self, name, None) for key, name in names.items()}
        return {key: image.detach().cpu() for key, image in found.items() if image is not None}

    def dist_validation(self, dataloader: Any, current_iter: int | str, tb_logger: Any, save_img: bool) -> None:
        """Every rank takes a share of the images."""
        self.nondist_validation(dataloader, current_iter, tb_logger, save_img)

    def nondist_validation(self, dataloader: Any, current_iter: int | str, tb_logger: Any, save_img: bool) -> None:
        """Score one set into `metric_results`, with `is_train` off. The last of the options' sets brings the table."""
        distributed.share_buffers(self.averaged_pipeline())
        training, self.is_train = self.is_train, False
        label = str(current_iter if training else self.options.val.suffix or current_iter) if save_img else None
        try:
            with self.progress.paused() if training else nullcontext():
                scores, picture = self.validator.score(dataloader.dataset, self, label, self.interruption.asked)
        finally:
            self.is_train = training
        self.metric_results = {metric: scores.mean(metric) for metric in self.options.val.metrics}
        self.stop_if_asked()
        if tb_logger is not None and picture is not None:
            tb_logger.add_image(f"{self.pipeline.spec.stage}/{scores.name}", picture, current_iter, dataformats="HWC")
        if (sets := self.validator.all_sets()) and training:
            summaries.log_validation(sets, list(self.metric_results), self.stage, self.iteration, tb_logger)
            self.keep_if_best(sets)
        elif sets and distributed.rank() == 0:
            summaries.report_test(sets, self.validator, self.restorer, self.scored_weights)

    def keep_if_best(self, sets: list[SetScores]) -> None:
        with self.progress.paused():
            self.keeper.offer(ranking.record(sets, self.validator, self.iteration), self.checkpoint_contents)
            self.keeper.validated = self.iteration
            if self.keeper.saved == self.iteration:
                self.keeper.write_state(self.training_state())

    def describe(self) -> ModelSpec:
        return portability.describe(self, RestorationModel)
