"""A step's loss and gradients, computed without leaving a trace, so that two ways of computing them can be compared."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from udbm_plugin.training.accumulation import Accumulation


class Outcome(NamedTuple):
    loss: Tensor
    gradients: list[Tensor]

    def gap(self, other: "Outcome") -> float:
        """The relative error of the loss, or of the worst weight's gradient, whichever is larger.

        A gradient that is a hundred times smaller than most is mainly rounding, so it is measured against them.
        """
        pairs = zip(self.gradients, other.gradients, strict=True)
        sizes, errors = torch.stack([torch.stack([a.norm(), (a - b.to(a)).norm()]) for a, b in pairs]).T
        worst = (errors / (sizes + sizes.median() / 100).clamp(min=1e-30)).max()
        return float(torch.maximum(worst, (self.loss - other.loss.to(self.loss)).abs() / self.loss.abs().clamp(min=1)))


@contextmanager
def rehearsing(model: Any) -> Iterator[None]:
    """Put the model's attributes, buffers and weights back afterwards.

    Meanwhile, weights that start at zero do not, since they would hide most of the network from any check.
    """
    attributes = dict(vars(model))
    zeros: list[nn.Parameter] = [weight for weight in model.optimization.weights if not weight.any()]
    buffers = [(buffer, buffer.clone()) for buffer in model.pipeline.buffers()]
    generator = torch.Generator().manual_seed(0)
    try:
        with torch.no_grad():
            for weight in zeros:
                weight.copy_(0.05 * torch.randn(weight.shape, generator=generator))
        yield
    finally:
        with torch.no_grad():
            for weight in zeros:
                weight.zero_()
            for buffer, before in buffers:
                buffer.copy_(before)
        _clear_gradients(model)
        vars(model).clear()
        vars(model).update(attributes)
        model.seed_generators()


def rehearse(model: Any, parts: list[slice]) -> Outcome:
    """On these rows of the batch that the model was fed, and on this rank alone. Call it while `rehearsing`."""
    weights, total = model.optimization.weights, torch.zeros((), device=model.device)
    _clear_gradients(model)
    model.seed_generators()
    for _, losses in model.backward_over(parts, Accumulation(None)):
        total += torch.stack(list(losses.values())).sum(0).mean()
    return Outcome(total, [weight.grad for weight in weights if weight.grad is not None])


def _clear_gradients(model: Any) -> None:
    for weight in (*model.optimization.weights, *model.pipeline.parameters()):
        weight.grad = None
