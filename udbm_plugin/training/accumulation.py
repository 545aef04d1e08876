"""The gradient of one global batch: summed over its parts, and averaged over the ranks."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import nullcontext

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from udbm_plugin import distributed
from udbm_plugin.errors import UdbmError
from udbm_plugin.training.losses import Losses


class _Objective(nn.Module):
    """DDP wraps the whole of `compute_losses`, so a model's networks stay bare, and any call of them counts."""

    def __init__(self, network: nn.Module, weights: Sequence[nn.Parameter]) -> None:
        super().__init__()
        self.network, self.weights = network, nn.ParameterList(weights)

    def forward(self, compute_losses: Callable[[], Losses]) -> Losses:
        return compute_losses()


class Accumulation:
    def __init__(
        self, network: nn.Module | None, weights: Sequence[nn.Parameter] = (), find_unused_parameters: bool = False
    ) -> None:
        """`weights` are all that are trained, which may be more than the network's. With None, ranks share nothing."""
        self.parallel = None
        if network is not None and distributed.world_size() > 1:
            # They differ only in dimensions of size 1, where channels-last strides are ambiguous.
            warnings.filterwarnings("ignore", "Grad strides do not match bucket view strides")
            objective = _Objective(network, weights)
            self.parallel = DistributedDataParallel(objective, find_unused_parameters=find_unused_parameters)

    def backward(self, compute_losses: Callable[[], Losses], samples: int, global_batch: int, last: bool) -> Losses:
        """Add the gradient of one part. Returns its losses, with one value per sample."""
        with self.parallel.no_sync() if self.parallel and not last else nullcontext():
            named = self.parallel(compute_losses) if self.parallel else compute_losses()
            losses = {name: _per_sample(name, loss, samples) for name, loss in named.items()}
            total = torch.stack(list(losses.values())).sum() * (distributed.world_size() / global_batch)
            # An infinite L1 loss has a finite gradient. Making that NaN has every rank skip the step.
            total.backward(torch.ones_like(total).where(total.isfinite(), torch.nan))
        return {name: loss.detach() for name, loss in losses.items()}


def _per_sample(name: str, loss: Tensor, samples: int) -> Tensor:
    if not isinstance(loss, Tensor) or loss.shape not in ((), (1,), (samples,)):
        found = tuple(loss.shape) if isinstance(loss, Tensor) else type(loss).__name__
        raise UdbmError(f"The loss {name} must be a tensor of one value, or of one per sample, not {found}.")
    return loss.float().expand(samples)
