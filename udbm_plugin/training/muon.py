"""Muon (Jordan et al., 2024), for convolutions too. torch's takes only 2-D weights, and cannot skip a step."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

from udbm_plugin.hardware import has_onednn_calls

MOMENTUM = 0.95
_SMALLEST_SIDE = 16


def hidden_matrices(network: nn.Module) -> list[nn.Parameter]:
    """The convolutions that mix features, without image layers and depthwise filters.

    Channel attention (`sca`) is left out too. It sees one vector an image, so its gradient has a low rank, and
    orthogonalising that makes it learn worse than under Adam.
    """
    layers = (module for name, module in network.named_modules() if "sca" not in name.split("."))
    weights = (layer.weight for layer in layers if isinstance(layer, nn.Conv2d))
    trained = (weight for weight in weights if isinstance(weight, nn.Parameter) and weight.requires_grad)
    return list(dict.fromkeys(weight for weight in trained if min(weight.shape[:2]) >= _SMALLEST_SIDE))


def orthogonalize(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    """Move every singular value of a stack of matrices near 1, by five Newton-Schulz steps."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize(matrices.mT, dtype).mT
    x = (matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-20)).to(dtype)
    for _ in range(5):
        gram = _product(x, x.mT)
        x = _product_plus(3.4445, x, 1, _product_plus(-4.775, gram, 2.0315, gram, gram), x)
    return x


def _suits_onednn(a: Tensor) -> bool:
    """torch gives fp32 products to MKL, which on AMD's processors has half of oneDNN's speed."""
    return a.dtype == torch.float32 and a.shape[1] >= 128 and has_onednn_calls(a, a.dtype)


def _product(a: Tensor, b: Tensor) -> Tensor:
    if not _suits_onednn(a):
        return a @ b
    linear = torch.ops.mkldnn._linear_pointwise
    return torch.stack([linear(left, right.T, None, "none", [], "") for left, right in zip(a, b, strict=True)])


def _product_plus(beta: float, base: Tensor, alpha: float, a: Tensor, b: Tensor) -> Tensor:
    """beta·base + alpha·ab"""
    if _suits_onednn(a):
        return _product(a, b).mul_(alpha).add_(base, alpha=beta)
    return torch.baddbmm(base, a, b, beta=beta, alpha=alpha)


class Muon(torch.optim.Optimizer):
    """Nesterov momentum, orthogonalised, then scaled to Adam's usual step so that Adam's rates carry over.

    Like torch's fused Adam, it divides the gradients by `grad_scale`, and changes nothing if `found_inf` is 1.
    """

    found_inf: Tensor
    grad_scale: Tensor | float = 1

    def __init__(self, groups: list[dict[str, Any]], lr: float, weight_decay: float, dtype: torch.dtype) -> None:
        super().__init__(groups, {"lr": lr, "weight_decay": weight_decay})
        self.dtype = dtype

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            self._step(group)

    def _step(self, group: dict[str, Any]) -> None:
        taken = 1 - self.found_inf
        by_shape: dict[torch.Size, list[tuple[Tensor, Tensor]]] = defaultdict(list)
        for weight in group["params"]:
            if weight.grad is not None:
                by_shape[weight.shape].append((weight, weight.grad))
                if weight not in self.state:
                    self.state[weight]["momentum"] = torch.zeros_like(weight)
        for shape, pairs in by_shape.items():
            weights, momenta = [w for w, _ in pairs], [self.state[w]["momentum"] for w, _ in pairs]
            gradient = (torch.stack([g for _, g in pairs]) / self.grad_scale).nan_to_num_(0, 0, 0)
            momentum = torch.stack(momenta).lerp_(gradient, (1 - MOMENTUM) * taken)
            torch._foreach_copy_(momenta, momentum.unbind())
            direction = orthogonalize(gradient.lerp_(momentum, MOMENTUM).flatten(2), self.dtype)
            update = direction.reshape(-1, *shape).float() * (0.2 * max(direction.shape[1:]) ** 0.5)
            if group["weight_decay"]:
                update.add_(torch.stack(weights), alpha=group["weight_decay"])
            torch._foreach_sub_(weights, update.mul_(taken).unbind(), alpha=group["lr"])
