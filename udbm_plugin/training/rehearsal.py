"""A step's loss and gradients, computed without leaving a trace, so that two ways of computing them can be compared."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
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
    """Put the model's attributes, tensors, buffers and weights back afterwards, and the global generators.

    Meanwhile, weights that start at zero do not, since they would hide most of the network from any check.
    """
    attributes, draws = dict(vars(model)), (random.getstate(), np.random.get_state())
    zeros = [weight for weight in model.optimization.weights if not weight.any()]
    modules = [value for value in attributes.values() if isinstance(value, nn.Module)] + model.criteria.modules
    held = [value for value in attributes.values() if isinstance(value, Tensor) and not value.requires_grad]
    held = [tensor for tensor in held if not tensor.is_inference()]
    held += [*zeros, *(buffer for module in modules for buffer in module.buffers())]
    copies = [(tensor.detach(), tensor.detach().clone()) for tensor in held]
    generator = torch.Generator().manual_seed(0)
    try:
        for weight in zeros:
            weight.detach().copy_(0.05 * torch.randn(weight.shape, generator=generator))
        with torch.random.fork_rng([model.device] if model.device.type == "cuda" else []):
            yield
    finally:
        for tensor, before in copies:
            if not torch.equal(tensor, before):
                tensor.copy_(before)
        _clear_gradients(model)
        vars(model).clear()
        vars(model).update(attributes)
        random.setstate(draws[0])
        np.random.set_state(draws[1])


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
