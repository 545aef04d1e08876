"""`udbm plan`: what a run will cost, from a few real steps of each stage. It writes nothing but a temporary file."""

import math
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from typing import Any

import torch
from basicsr.models import build_model

from udbm_plugin.config.loading import load_options
from udbm_plugin.config.opt import make_opt, run_folder
from udbm_plugin.config.schema import Options
from udbm_plugin.data.batches import Batches
from udbm_plugin.data.loader import TrainLoader
from udbm_plugin.errors import UdbmError
from udbm_plugin.evaluation.validator import visuals_of
from udbm_plugin.files import shipped_options
from udbm_plugin.host import inputs
from udbm_plugin.memory import TensorBytes, free_memory, keep_freed_memory, peak_memory, reset_peak, used_memory
from udbm_plugin.networks.checkpoint import write_checkpoint
from udbm_plugin.networks.trials import seconds
from udbm_plugin.registries import require_registered
from udbm_plugin.training.phases import plan_phases
from udbm_plugin.training.progress import Span
from udbm_plugin.training.rehearsal import rehearse, rehearsing

_SECONDS = 5.0  # for each thing that is timed
_USABLE = 0.85  # of the memory: allocators leave gaps, and convolutions take working space


@dataclass(frozen=True)
class StagePlan:
    """Of a stage, or of one phase of it."""

    span: Span
    batches: Batches
    step: float
    """Seconds, on one of the processes."""
    loading: float
    """Seconds for one process's share of a batch."""
    peak: int
    """Bytes, with `part` samples at once."""
    part: int
    largest_part: int
    loss_error: float
    """Against fp32 on the CPU, as is `gradient_error`."""
    gradient_error: float
    validation: float
    """Seconds for one, likewise."""
    weights_bytes: int
    state_bytes: int


@dataclass(frozen=True)
class Plan:
    options: Options
    device: torch.device
    dtype: torch.dtype
    stages: list[StagePlan]
    folder: Path
    free_disk: int

    def _count(self, stage: StagePlan, every: int, at_end: bool) -> int:
        _, start, end = stage.span
        return end // every - start // every + (at_end and end % every > 0)

    def validations(self, stage: StagePlan) -> int:
        return self._count(stage, self.options.val.val_freq, stage is self.stages[-1]) if stage.validation else 0

    def seconds(self, stage: StagePlan) -> float:
        steps = stage.span.end - stage.span.start
        return steps * max(stage.step, stage.loading) + self.validations(stage) * stage.validation

    def _checkpoints(self) -> Iterator[tuple[StagePlan, int]]:
        """How many of each stage's are on the disk together. A new one is written before the oldest goes."""
        every, keep = self.options.logger.save_checkpoint_freq, self.options.logger.keep_checkpoints
        room = sys.maxsize if keep is None else keep + 1
        lasts = {stage.span.stage: stage for stage in self.stages}
        for stage in reversed(self.stages):
            yield stage, (count := min(self._count(stage, every, stage is lasts[stage.span.stage]), room))
            room -= count

    @property
    def checkpoints(self) -> int:
        return sum(count for _, count in self._checkpoints())

    @property
    def disk(self) -> int:
        """With the best and the latest weights."""
        kept = sum(count * (stage.weights_bytes + stage.state_bytes) for stage, count in self._checkpoints())
        return kept + 2 * self.stages[-1].weights_bytes


def make_plan(path: Path, overrides: Sequence[str] = (), processes: int = 1) -> Plan:
    """For a run from its start, on `processes` devices like this one."""
    home = shipped_options().parent if (shipped_options().parent / "basicsr").is_dir() else Path.cwd()
    options = load_options(path, overrides, True, home)
    require_registered("model", options.model_type)
    if not isinstance(options, Options) or options.train is None:
        raise UdbmError(f"Only our models can be planned, not {options.model_type}. RestorationModel trains any arch.")
    options = options.model_copy(update={"path": options.path.model_copy(update={"resume_state": None})})
    folder = run_folder(options, True, home)
    with tempfile.TemporaryDirectory() as scratch:
        model = _model(options, Path(scratch))
        torch.backends.cudnn.benchmark = True  # as in train.py
        if model.device.type == "cpu":
            keep_freed_memory()
        exact = _model(options, Path(scratch), on_cpu=True)
        model.phases = exact.phases = plan_phases(model.options.train, options.train_set, model.spans, 0, processes)
        loader, sets = inputs.train_loader(model.opt, model.phases, ()), inputs.scored_sets(model.opt)
        phases = [phase for phase in model.phases if phase.end > model.iteration]
        try:
            stages = [_plan_stage(model, exact, phase, loader, sets, Path(scratch)) for phase in phases]
        except torch.OutOfMemoryError as error:
            raise UdbmError(
                f"The {model.stage} stage ran out of memory. Lower batch_size_per_gpu or gt_size, set "
                "train.activation_checkpointing, or free the GPU."
            ) from error
    free_disk = shutil.disk_usage(next(parent for parent in folder.parents if parent.exists())).free
    return Plan(options, model.device, model.dtype, stages, folder, free_disk)


def _model(options: Any, scratch: Path, on_cpu: bool = False) -> Any:
    train = options.train.model_copy(update={"compile": False} | ({"precision": "fp32"} if on_cpu else {}))
    changes = {"train": train, "manual_seed": options.manual_seed or 0} | ({"num_gpu": 0} if on_cpu else {})
    model = build_model(make_opt(options.model_copy(update=changes), scratch, True))
    model.forecasts = False
    return model


def _loading_seconds(batches: Iterator[dict[str, Any]], workers: int) -> float:
    """Workers deliver in rounds, so whole rounds are timed, after the one that starts them."""
    rounds, size = 0, max(workers, 1)
    for _ in islice(batches, size):
        pass
    start = time.perf_counter()
    while rounds < 2 or (rounds < 100 and time.perf_counter() - start < _SECONDS):
        rounds += bool(list(map(len, islice(batches, size))))
    return (time.perf_counter() - start) / (rounds * size)


def _first(batch: dict[str, Any], count: int) -> dict[str, Any]:
    return {key: values[:count] if isinstance(values, torch.Tensor | list) else values for key, values in batch.items()}


def _plan_stage(
    model: Any, exact: Any, phase: Batches, loader: TrainLoader, sets: dict[str, Any], scratch: Path
) -> StagePlan:
    span = Span(next(stage for stage, _, end in model.spans if phase.end <= end), phase.start, phase.end)
    batches = loader.batches_of(cycle(range(phase.start + 1, phase.end + 1)))
    loading = _loading_seconds(batches, model.options.train_set.num_worker_per_gpu)

    def step(batch: dict[str, Any]) -> None:
        model.progress.iteration = model.iteration = min(max(model.iteration, span.start), span.end - 1)
        model.update_learning_rate(model.iteration + 1)
        model.feed_data(batch)
        model.optimize_parameters(model.iteration)

    device, share, batch = model.device, len(phase.slots), next(batches)
    errors = _errors(model, exact, span, _first(batch, 1))
    model.compiling.settled = True  # CUDA graphs wait for the real shape
    step(_first(batch, 1))  # which makes the optimiser's state
    largest = _largest_part(model, batch)
    part = max(1, min(phase.part, share, largest))
    model.keeper.health.record = {}  # it takes its samples from the next batch, as from a run's first
    model.compiling.settled = False
    times = [seconds(partial(step, _first(batch, part)), device)]
    reset_peak(device)  # cuDNN has searched for its algorithms
    while len(times) < 2 or (len(times) < 50 and sum(times[1:]) < _SECONDS):
        times.append(seconds(partial(step, _first(next(batches), part)), device))
    peak, whole = peak_memory(device), median(times[1:])
    if share > part:  # the further parts need no optimiser step
        with rehearsing(model):
            whole += seconds(partial(rehearse, model, model.batch_parts()), device) * (share / part - 1)
    validation = _validation_seconds(model, sets)
    torch.save(model.training_state(), scratch / "state")
    model.keeper.health.record = {}  # a few steps say nothing about the run's health
    write_checkpoint(scratch / "weights.pth", *model.checkpoint_contents())
    sizes = ((scratch / name).stat().st_size for name in ("weights.pth", "state"))
    return StagePlan(span, phase, whole, loading, peak, part, largest, *errors, validation, *sizes)


def _errors(model: Any, exact: Any, span: Span, batch: dict[str, Any]) -> tuple[float, float]:
    """Of the loss and of the whole gradient, on the same weights, sample and noise."""
    outcomes = []
    exact.pipeline.load_state_dict(model.pipeline.state_dict())
    exact.draw_noise = lambda: model.draw_noise().cpu()
    for each in (model, exact):
        each.iteration = span.start
        each.update_learning_rate(span.start + 1)
        each.feed_data({key: value.cpu() if isinstance(value, torch.Tensor) else value for key, value in batch.items()})
        each.lq, each.gt = model.lq.to(each.device), model.gt.to(each.device)  # `feed_data` may draw on the device
        with rehearsing(each):
            outcomes.append(rehearse(each, each.batch_parts()))
    exact.optimizers.clear()
    exact.entered = None
    (loss, gradient), (true_loss, true_gradient) = (
        (outcome.loss.cpu(), torch.cat([part.flatten().cpu() for part in outcome.gradients])) for outcome in outcomes
    )
    return float((loss / true_loss - 1).abs()), float((gradient - true_gradient).norm() / true_gradient.norm())


def _largest_part(model: Any, batch: dict[str, Any]) -> int:
    """From the tensors that a step holds for one sample and for two."""
    one, peaks = _first(batch, 1), []
    for count in (1, 2):
        model.feed_data({k: torch.cat([v] * count) if isinstance(v, torch.Tensor) else v for k, v in one.items()})
        try:
            with rehearsing(model), TensorBytes(model.device) as made:
                rehearse(model, [slice(0, count)] * 2)  # so that the gradients are there during a forward pass
        except torch.OutOfMemoryError:
            return count - 1
        peaks.append(made.peak)
    each = max(peaks[1] - peaks[0], 1)
    used = used_memory(model.device)
    buckets = sum(weight.nbytes for weight in model.optimization.weights) * (model.batches.world_size > 1)  # DDP's
    return max(1, int((_USABLE * (free_memory(model.device) + used) - used - buckets - (peaks[0] - each)) / each))


def _validation_seconds(model: Any, sets: dict[str, Any]) -> float:
    """From the pace on a crop of one image, and the size of each set's first."""
    firsts = [(dataset[0], math.ceil(len(dataset) / model.batches.world_size)) for dataset in sets.values()]
    if not firsts:
        return 0
    crop = {"lq": firsts[0][0]["lq"][:, :384, :384]}
    model.is_train = False
    try:
        pace = min(seconds(partial(visuals_of, model, firsts[0][0] | crop), model.device) for _ in range(2))
    finally:
        model.is_train = True
    return sum(pace * count * item["lq"].numel() / crop["lq"].numel() for item, count in firsts)
