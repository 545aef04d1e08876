"""The life of a run around its steps: the networks, the stages, saving and resuming."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from basicsr.models.base_model import BaseModel
from torch import nn

from udbm_plugin import distributed
from udbm_plugin.archs.layers import Recomputable
from udbm_plugin.config import schema
from udbm_plugin.config.opt import checked_opt
from udbm_plugin.data.batches import phase_at
from udbm_plugin.data.randomness import seed_for, seed_global_generators
from udbm_plugin.errors import UdbmError
from udbm_plugin.evaluation import summaries
from udbm_plugin.evaluation.validator import Validator
from udbm_plugin.hardware import choose_dtype, describe_arithmetic
from udbm_plugin.inference.runner import require_tlc
from udbm_plugin.models import weights
from udbm_plugin.networks import pipeline as pipelines
from udbm_plugin.networks.checkpoint import Weights, read_checkpoint, weights_of
from udbm_plugin.networks.spec import ModelSpec, Stage
from udbm_plugin.registries import lookup
from udbm_plugin.training import states
from udbm_plugin.training.accumulation import Accumulation
from udbm_plugin.training.compiling import Compiling
from udbm_plugin.training.ema import MovingAverage
from udbm_plugin.training.interruption import Interruption
from udbm_plugin.training.keeper import Keeper
from udbm_plugin.training.losses import Criteria
from udbm_plugin.training.optimization import Optimization, build_optimizers, require_trainable
from udbm_plugin.training.parts import Parts
from udbm_plugin.training.phases import plan_phases
from udbm_plugin.training.progress import Progress, Span
from udbm_plugin.training.rates import LearningRate

logger = logging.getLogger("basicsr")


class StagedModel(BaseModel):
    """The base of `RestorationModel`, which adds the step and validation. `options` is `opt` as checked attributes."""

    Options: type[schema.Options] = schema.Options
    """The keys of an options file. A subclass declares its own by extending this."""
    Pipeline = pipelines.Pipeline
    """How the networks combine. A subclass's changes to this hold in training, `Restorer` and export alike."""

    is_train: bool
    updating = False
    """Whether the weights are halfway through a step."""
    forecasts = True
    """Whether to time the later stages ahead, for the log's time left."""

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
        self.criteria, self.parts = Criteria(train, self.device), Parts(self.pipeline.stored, train.parts)
        self.spans = self.plan_stages()
        self.phases = plan_phases(train, data, self.spans, distributed.rank(), ranks)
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
        self.enter_phase(self.iteration + 1)
        self.keeper = Keeper(self.folder, self.resumed, self.options.logger.keep_checkpoints)
        self.log_dict: dict[str, float] = {}
        self.paces: dict[Stage, float] = {}
        """How many times as long as now a step of each later stage takes."""
        self.last_data: dict[str, Any] = {}
        logger.info(f"Training in {describe_arithmetic(self.device, self.dtype)}, {self.batches.size} samples a step.")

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
        self.enter_phase(min(max(self.iteration, span.start + 1), span.end))
        self.keeper.best, self.keeper.health.record = None, {}
        self.log_dict.clear()
        self.progress.start_stage()
        logger.info(f"Stage: {span.stage}, iterations {span.start + 1:,} to {span.end:,}.")

    def enter_phase(self, iteration: int) -> None:
        """Take that iteration's batch size and crop. Compiled code is for one shape, so that choice is made anew."""
        self.batches = phase_at(self.phases, iteration)
        self.pipeline.spec = replace(self.pipeline.spec, crop=self.batches.crop)
        self.compiling = Compiling(self.options.train.compile, self.device, self.batches.end)

    def setup_optimizers(self) -> None:
        """Fill `optimizers` for `network`, the one that this stage trains. They are stepped, saved and resumed."""
        train = self.options.train
        self.optimizers += build_optimizers(self.network, train.optimizer_for(self.stage), self.parts, train.precision)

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
        crop = phase_at(self.phases, self.iteration).crop
        return replace(self.describe(), iteration=self.iteration, crop=crop), stored[0], stored[-1]

    def describe(self) -> ModelSpec:
        """What a checkpoint says about itself."""
        return self.pipeline.spec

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
            "global_batch": phase_at(self.phases, self.iteration).size,
            "seed": self.opt["manual_seed"],
            "best": self.keeper.best,
            "validated": self.keeper.validated,
            "health": self.keeper.health.record,
            "compiled": self.compiling.record,
            "own_weights": [weight.detach() for weight in self.optimization.own_weights],
        }

    def resume_training(self, resume_state: dict[str, Any]) -> None:
        """Go on from `path.resume_state`, whose weights the constructor has loaded. It may be called again."""
        state = states.upgraded(resume_state)
        span = states.span_to_resume(state, self.iteration, self.spans, phase_at(self.phases, self.iteration).size)
        if span != self.entered:
            if self.resumed is not None and type(self).__init__ is not StagedModel.__init__:  # it may swap layers
                read_checkpoint(self.resumed.weights, "params").load_into(self.pipeline.stored)
            self.enter_stage(span)
            if self.ema is not None and self.resumed is not None:
                read_checkpoint(self.resumed.weights).load_into(self.averaged_pipeline().stored)
        self.optimization.load(state["optimizers"], state["optimizer_kinds"])
        for weight, saved in zip(self.optimization.own_weights, state["own_weights"], strict=True):
            weight.data.copy_(saved)
        self.optimization.set_rate(max(self.iteration - span.start, 1))
        self.compiling.record = state.get("compiled", {})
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
