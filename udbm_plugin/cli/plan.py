"""`udbm plan`"""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from udbm_plugin.cli.common import add_options, command, positive

if TYPE_CHECKING:
    from udbm_plugin.host.plan import Plan


def add_commands(commands: Any) -> None:
    parser = command(commands, "plan", plan)
    add_options(parser)
    parser.add_argument("--gpus", type=positive, default=1, help="how many like this one will train (default: 1)")


def plan(args: Namespace) -> int:
    """Try a few steps of a training run, without creating it, and forecast its time, memory and disk space."""
    import logging

    from udbm_plugin.host.plan import make_plan

    logging.disable(logging.INFO)
    try:
        found = make_plan(args.opt, args.force_yml, args.gpus)
    finally:
        logging.disable(logging.NOTSET)
    problems = list(_problems(found))
    print(*_lines(found), *(f"Problem: {problem}" for problem in problems), sep="\n")
    return 1 if problems else 0


def _time(seconds: float) -> str:
    units = (("days", 86400), ("hours", 3600), ("min", 60))
    return next((f"{seconds / size:.1f} {unit}" for unit, size in units if seconds >= 2 * size), f"{seconds:.3g} s")


def _size(count: int) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"


def _lines(found: Plan) -> Iterator[str]:
    from udbm_plugin.evaluation.tables import align
    from udbm_plugin.hardware import describe_arithmetic

    processes = found.stages[0].batches.world_size
    yield f"{found.options.name}: {describe_arithmetic(found.device, found.dtype)}, on {processes} of these\n"
    rows = {
        "": lambda stage: stage.span.stage,
        "Steps": lambda stage: f"{stage.span.end - stage.span.start:,}",
        "Samples a step": lambda stage: f"{stage.batches.size} of {stage.batches.crop}²",
        "One step": lambda stage: _time(stage.step),
        "Validations": lambda stage: f"{found.validations(stage):,} × {_time(stage.validation)}",
        "Time": lambda stage: _time(found.seconds(stage)),
        "Peak memory": lambda stage: f"{_size(stage.peak)} with {stage.part}",
        "Largest batch_size_per_gpu": lambda stage: f"{stage.largest_part:,}",
        "Loss against fp32 on the CPU": lambda stage: f"{stage.loss_error:.0e}",
        "Gradient, likewise": lambda stage: f"{stage.gradient_error:.0e}",
    }
    yield align([[name, *map(cell, found.stages)] for name, cell in rows.items()]) + "\n"
    worst = max(found.stages, key=lambda stage: stage.loading / stage.step)
    gives, takes = (len(worst.batches.slots) / seconds for seconds in (worst.loading, worst.step))
    verdict = "keeps up" if gives >= takes else "is too slow, and sets the pace. Try more workers or cache_mb"
    yield f"Loader: {gives:,.0f} images/s, and a step takes up to {takes:,.1f}. It {verdict}."
    unmeasured = ["the ranks' exchanges"] * (processes > 1) + ["any gain from compiling"] * bool(_compiles(found))
    yield f"Time:   {_time(sum(map(found.seconds, found.stages)))} in all" + (
        f", without {' or '.join(unmeasured)}." if unmeasured else "."
    )
    yield f"Disk:   {_size(found.disk)} for {found.checkpoints:,} checkpoints, of {_size(found.free_disk)} free."


def _compiles(found: Plan) -> object:
    return found.options.train and found.options.train.compile


def _problems(found: Plan) -> Iterator[str]:
    for stage in found.stages:
        if stage.largest_part < min(stage.batches.part, len(stage.batches.slots)):
            yield (
                f"the {stage.span.stage} stage does not fit. Set batch_size_per_gpu to {max(stage.largest_part, 1)}, "
                "or set train.activation_checkpointing."
            )
        if not stage.gradient_error < 0.1:
            yield f"the {stage.span.stage} stage's gradient is off. Unless it has dropout, try train.precision: fp32."
    if found.disk > found.free_disk:
        yield f"the checkpoints do not fit in {found.folder.parent}. Set logger.keep_checkpoints."
