"""`RestorationModel`"""

import logging
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from basicsr.models.base_model import BaseModel
from torch import Tensor, nn

from udbm_plugin import distributed
from udbm_plugin.archs.layers import Recomputable
from udbm_plugin.config import schema
from udbm_plugin.config.opt import checked_opt
from udbm_plugin.data.loader import Batches
from udbm_plugin.data.randomness import seed_for, seed_global_generators
from udbm_plugin.errors import UdbmError
from udbm_plugin.evaluation import ranking, summaries
from udbm_plugin.evaluation.scores import SetScores
from udbm_plugin.evaluation.validator import Validator
from udbm_plugin.hardware import autocast, choose_dtype, compile_or_fall_back
from udbm_plugin.inference.restorer import Restorer
from udbm_plugin.inference.runner import require_tlc
from udbm_plugin.models import portability, weights
from udbm_plugin.networks import pipeline as pipelines
from udbm_plugin.networks.building import call
from udbm_plugin.networks.checkpoint import Weights, read_checkpoint, weights_of
from udbm_plugin.networks.pipeline import to_signed, to_unit
from udbm_plugin.networks.spec import ModelSpec, Stage
from udbm_plugin.registries import lookup
from udbm_plugin.training import states
from udbm_plugin.training.accumulation import Accumulation
from udbm_plugin.training.ema import MovingAverage
from udbm_plugin.training.interruption import Interruption
from udbm_plugin.training.keeper import Keeper
from udbm_plugin.training.losses import Criteria, Losses
from udbm_plugin.training.optimization import Optimization, build_optimizers, require_trainable
from udbm_plugin.training.parts import Parts
from udbm_plugin.training.progress import Progress, Span
from udbm_plugin.training.rates import LearningRate

logger = logging.getLogger("basicsr")


class RestorationModel(BaseModel):
    """Trains and scores any same-size arch. Its methods mean what they do in `SRModel`.

    `lq`, `gt` and `output` are N×3×H×W, RGB in [0, 1], on `device`. `options` is `opt` as checked attributes.
    """

    Options: type[schema.Options] = schema.Options
    """The keys of an options file. A subclass declares its own by extending this."""
    Pipeline = pipelines.Pipeline
    """How the networks combine. A subclass's changes to this hold in training, `Restorer` and export alike."""

    is_train: bool
    lq: Tensor
    gt: Any
    """None in a set without targets."""
    output: Tensor
    uncertainty: Tensor | None = None
    tasks: Tensor | None = None
    updating = False
    """Whether the weights are halfway through a step."""

    def __init__(self, opt: dict[str, Any]) -> None:
        if lookup("model", str(opt.get("model_type"))) is not type(self):
            raise UdbmError(f"Register {type(self).__name__} in MODEL_REGISTRY, and give that name as model_type.")
        opt = checked_opt(opt)
        super().__init__(opt)
        self.options: Any = opt.section
        self.device = torch.device("cuda", torch.cuda.current_device()) if opt["num_gpu"] else torch.device("cpu")
        self.folder = states.RunFolder(Path(opt["path"]["log"]))
        self.validator = Validator(self.options, self.folder.root, strict=not self.is_train)
        self.interruption = Interruption()
        self.ema: MovingAverage | None = None
        self.iteration = 0
        """The one under way, or between two steps the last one done."""
        self.pipeline = self.load_networks().to(self.device).eval()
        if self.options.val.tlc:
            require_tlc(self.pipeline)
        sizes = ", ".join(f"{name} {count:,}" for name, count in self.pipeline.parameter_counts().items())
        logger.info(f"Parameters: {sizes}.")
        if self.is_train:
            self.init_training_settings()

    def load_networks(self) -> pipelines.Pipeline:
        if not self.is_train:
            checkpoint = weights.checkpoint_to_score(self.options, [kind.__name__ for kind in type(self).__mro__])
            pipeline = weights.load_unchanged(self.options, checkpoint)
            self.scored_weights = summaries.identify_weights(checkpoint, pipeline.spec.stage)
            return pipeline
        torch.manual_seed(self.opt["manual_seed"])  # every rank starts with the same weights, frozen ones too
        state = self.opt["path"]["resume_state"]
        self.resumed = states.Resumption.peek(Path(state)) if state else None
        if self.resumed is None:
            pipeline, self.iteration = weights.load_initial(self.options)
            return pipeline
        self.iteration = self.resumed.state["iter"]
        return weights.load_unchanged(self.options, read_checkpoint(self.resumed.weights, "params"), resuming=True)

    @property
    def net_g(self) -> nn.Module:
        """Never wrapped in DDP."""
        return self.pipeline.trained_in("network" if self.pipeline.spec.network_u is None else "bridge")

    @net_g.setter
    def net_g(self, network: nn.Module) -> None:
        raise UdbmError(
            "No checkpoint could rebuild a replaced net_g. Register it as an arch, and name it in network_g."
        )

    @property
    def net_g_ema(self) -> nn.Module:
        """`net_g` itself while no EMA is kept."""
        return self.net_g if self.ema is None else self.ema.network

    def averaged_pipeline(self) -> pipelines.Pipeline:
        return self.pipeline.with_network(self.net_g, self.net_g_ema)

    # Stages

    def plan_stages(self) -> list[Span]:
        return [Span("network", 0, self.options.train.total_iter)]

    @property
    def stage(self) -> Stage:
        return self.span.stage

    def init_training_settings(self) -> None:
        """Optimisers wait for the first step, so that they see what a subclass's `__init__` did."""
        train, data, ranks = self.options.train, self.options.train_set, distributed.world_size()
        self.dtype = choose_dtype(train.precision, self.device, self.pipeline.is_ours)
        self.batches = Batches(train.global_batch or data.batch_size_per_gpu * ranks, distributed.rank(), ranks)
        self.criteria, self.parts = Criteria(train, self.device), Parts(self.pipeline.stored, train.parts)
        self.spans = self.plan_stages()
        self.progress = Progress(data.task_names, train.max_skipped, self.device)
        self.span = next((span for span in self.spans if self.iteration < span.end), self.spans[-1])
        self.rates = {
            span: LearningRate(
                train.optimizer_for(span.stage).lr, train.scheduler, train.warmup_iter, span.end - span.start
            )
            for span in self.spans
        }
        for span in self.spans[self.spans.index(self.span) :]:
            require_trainable(self.pipeline.trained_in(span.stage), span.stage, train, self.parts)
        for block in self.pipeline.modules():
            if isinstance(block, Recomputable):
                block.recompute = train.activation_checkpointing
        self._stored_names = self.pipeline.state_dict().keys()
        self.entered: Span | None = None
        self.compiled: dict[nn.Module, Any] = {}
        self.keeper = Keeper(self.folder, self.resumed, self.options.logger.keep_checkpoints)
        self.log_dict: dict[str, float] = {}
        self.last_data: dict[str, Any] = {}
        logger.info(f"Training in {self.dtype} on {self.device}, {self.batches.size} samples a step.")

    def enter_stage(self, span: Span) -> None:
        """Start new optimisers, and in the last stage an EMA. The other networks stay frozen."""
        if self.pipeline.state_dict().keys() != self._stored_names:
            raise UdbmError(f"No checkpoint could rebuild what {type(self).__name__} added. Add it in an arch instead.")
        train, self.span, self.entered = self.options.train, span, span
        self.pipeline.spec = replace(self.pipeline.spec, stage=span.stage)
        self.network = self.pipeline.eval().trained_in(span.stage)
        distributed.share_buffers(self.pipeline)
        seed_global_generators(seed_for(self.opt["manual_seed"], "stage", span.stage))
        self.optimizers: list[Any] = []
        self.setup_optimizers()
        self.optimization = Optimization(self.network, self.optimizers, self.rates[span], train)
        self.accumulation = Accumulation(self.network, self.optimization.weights, self.options.find_unused_parameters)
        if self.network is self.net_g and train.ema_decay > 0:
            self.ema = MovingAverage(self.network, train.ema_decay, train.ema_warmup, owner=self)
        self.compiled = {self.network: compile_or_fall_back(self.network)} if train.compile else {}
        self.keeper.best, self.keeper.health.record = None, {}
        self.log_dict.clear()
        self.progress.start_stage()
        logger.info(f"Stage: {span.stage}, iterations {span.start + 1:,} to {span.end:,}.")

    def setup_optimizers(self) -> None:
        """Fill `optimizers` for `network`, the one that this stage trains. They are stepped, saved and resumed."""
        train = self.options.train
        self.optimizers += build_optimizers(self.network, train.optimizer_for(self.stage), self.parts, train.precision)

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
        if span != self.entered:
            self.enter_stage(span)
        self.iteration = current_iter
        self.optimization.set_rate(current_iter - span.start)
        seed = seed_for(self.opt["manual_seed"], "dropout", current_iter, self.batches.rank)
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
        """Call a network as training does: padded as it needs, in the run's precision, and compiled if asked."""
        with autocast(self.device, self.dtype):
            return call(network, x, time, self.compiled.get(network))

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
        self.accumulate_gradients()
        self.updating = True
        skipped = self.optimization.step()
        if self.ema is not None:
            self.ema.update(current_iter - self.span.start, skipped)
        self.progress.record_step(current_iter, skipped)
        self.updating = False
        self.validator.scores.clear()
        self.__dict__.pop("restorer", None)

    def _require_pairs(self) -> None:
        if self.gt is None or self.lq.shape != self.gt.shape or self.lq.shape[1] != 3:
            raise UdbmError(f"Inputs and targets must be RGB of one size, here {tuple(self.lq.shape)}. Use scale 1.")

    def accumulate_gradients(self) -> None:
        """Go through the batch, `batch_size_per_gpu` samples at a time."""
        lq, gt, tasks, outputs = self.lq, self.gt, self.tasks, []
        self.fed = self.batches.holding(len(lq))
        size = self.options.train_set.batch_size_per_gpu
        for first in range(0, len(lq), size):
            part = self.part = slice(first, first + size)
            self.lq, self.gt = lq[part], gt[part]
            losses = self.accumulation.backward(self.compute_losses, len(self.lq), self.fed.size, part.stop >= len(lq))
            self.progress.record_losses(losses, tasks[part] if tasks is not None and len(tasks) == len(lq) else None)
            outputs.append(self.output.detach())
        self.lq, self.gt, self.output = lq, gt, torch.cat(outputs)

    def get_current_log(self) -> dict[str, float]:
        """Means since the last call, and whatever a subclass put in `log_dict`. Every rank must call this."""
        return self.progress.summary() | self.log_dict

    # Validation

    @cached_property
    def restorer(self) -> Restorer:
        """Of the current EMA weights."""
        val = self.options.val
        return Restorer(self.averaged_pipeline(), self.device, val.precision, val.cuda_graphs and self.validator.strict)

    def test(self) -> None:
        done = self.restorer.restore(self.lq, equalize=False, tile=False, **self.options.val.sampling)
        self.output, self.uncertainty = done.image, done.uncertainty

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

    # Saving and resuming

    def save(self, epoch: int, current_iter: int) -> None:
        """Save the weights and then the state. With -1, also save `net_g_latest.pth`."""
        self.progress.require_progress(final=self.iteration == self.span.end)
        with self.progress.paused():
            self.keeper.save(self.iteration, self.checkpoint_contents, self.training_state)
        if current_iter == -1:
            self.keeper.health.require_sound()
            self.keeper.write_weights("latest", self.iteration, self.checkpoint_contents)
            logger.info(f"The finished model is {self.folder.weights('latest')}")

    def checkpoint_contents(self) -> tuple[ModelSpec, Weights, Weights]:
        """The description, the raw weights and the EMA weights. Diverged ones never replace a sound checkpoint."""
        versions = [self.pipeline] if self.ema is None else [self.pipeline, self.averaged_pipeline()]
        regular = self.iteration % self.opt["logger"]["save_checkpoint_freq"] == 0
        self.keeper.health.check(versions, self.iteration, self.keeper.saved, regular)
        stored = [weights_of(version) for version in versions]
        return replace(portability.describe(self, RestorationModel), iteration=self.iteration), stored[0], stored[-1]

    def training_state(self) -> dict[str, Any]:
        """What `resume_training` gets back. A subclass may add tensors and plain values."""
        if not self.entered:
            self.enter_stage(self.span)
        return {
            "epoch": 0,
            "iter": self.iteration,
            "optimizers": [optimizer.state_dict() for optimizer in self.optimizers],
            "optimizer_kinds": self.optimization.kinds,
            "schedulers": [],
            "stage": self.stage,
            "stage_start": self.span.start,
            "global_batch": self.batches.size,
            "seed": self.opt["manual_seed"],
            "best": self.keeper.best,
            "validated": self.keeper.validated,
            "health": self.keeper.health.record,
            "own_weights": [weight.detach() for weight in self.optimization.own_weights],
        }

    def resume_training(self, resume_state: dict[str, Any]) -> None:
        """Go on from `path.resume_state`, whose weights the constructor has loaded. It may be called again."""
        state = states.upgraded(resume_state)
        span = states.span_to_resume(state, self.iteration, self.spans, self.batches.size)
        if span != self.entered:
            if self.resumed is not None and type(self).__init__ is not RestorationModel.__init__:  # it may swap layers
                read_checkpoint(self.resumed.weights, "params").load_into(self.pipeline.stored)
            self.enter_stage(span)
            if self.ema is not None and self.resumed is not None:
                read_checkpoint(self.resumed.weights).load_into(self.averaged_pipeline().stored)
        self.optimization.load(state["optimizers"], state["optimizer_kinds"])
        for weight, saved in zip(self.optimization.own_weights, state["own_weights"], strict=True):
            weight.data.copy_(saved)
        self.optimization.set_rate(max(self.iteration - span.start, 1))
        self.keeper.resume(state)

    def stop_if_asked(self, error: Exception | None = None) -> None:
        """If any rank has had a signal or brings an `error`, save and exit. Every rank must call this."""
        if status := distributed.largest(1 if error else self.interruption.exit_status):
            self.save_last_step()
            distributed.gather(None)  # a launcher kills the other ranks as soon as one exits
            raise error or SystemExit(status)

    def save_last_step(self) -> None:
        """Save what the last whole step left. This is safe after an error, and needs no other rank."""
        if self.updating or not (done := self.progress.iteration):
            return
        self.iteration = done
        self.keeper.save(done, self.checkpoint_contents, self.training_state)
        logger.warning(f"Stopped after saving iteration {done:,}. Go on with --auto_resume.")
