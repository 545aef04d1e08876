"""How long a step of a later stage will take, beside one of the present stage."""

import copy
import logging
from functools import partial
from typing import Any

import torch

from udbm_plugin.networks.spec import Stage
from udbm_plugin.networks.trials import seconds
from udbm_plugin.training.compiling import FEWEST_STEPS
from udbm_plugin.training.optimization import Optimization, build_optimizers
from udbm_plugin.training.parts import Parts
from udbm_plugin.training.progress import Span
from udbm_plugin.training.rehearsal import rehearse, rehearsing

logger = logging.getLogger("basicsr")


def relative_paces(model: Any) -> dict[Stage, float]:
    """For each later stage that could be timed. `model` has been fed a batch."""
    later = model.spans[model.spans.index(model.span) + 1 :]
    if not later or model.span.end - model.iteration < FEWEST_STEPS:
        return {}
    times = {}
    for span in (model.span, *later):
        try:
            times[span.stage] = _step_seconds(model, span)
        except torch.OutOfMemoryError:
            logger.warning(
                f"The {span.stage} stage will not fit this GPU. Lower batch_size_per_gpu or set "
                "train.activation_checkpointing, and go on with --auto_resume."
            )
        except Exception as error:  # a subclass's losses may need what it sets up when that stage begins
            logger.info(f"The {span.stage} stage cannot be timed ahead: {error!r}")
    now = times.pop(model.stage, None)
    return {stage: step / now for stage, step in times.items()} if now else {}


def _step_seconds(model: Any, span: Span) -> float:
    train, network = model.options.train, model.pipeline.trained_in(span.stage)
    with rehearsing(model):
        model.span, model.network, first = span, network, model.batch_parts()[0]
        gradient = _best(partial(rehearse, model, [first]), model.device) * len(model.lq) / len(model.lq[first])
    twin = copy.deepcopy(network, {id(model): model})
    optimizers = build_optimizers(twin, train.optimizer_for(span.stage), Parts(twin, {}), train.precision)
    optimization = Optimization(twin, optimizers, model.rates[span], train)

    def step() -> None:
        for weight in optimization.weights:
            weight.grad = weight.detach().clone()
        optimization.step()

    return gradient + _best(step, model.device)


def _best(work: Any, device: torch.device) -> float:
    """The first run warms it up."""
    return min(seconds(work, device) for _ in range(2))
