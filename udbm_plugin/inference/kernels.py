"""The engine's operations, on frozen weights and channels-last tensors."""

import torch
import torch.nn.functional as F
from torch import Tensor

from udbm_plugin.archs.block import Affine
from udbm_plugin.archs.layers import normalize


class Conv:
    """A convolution. On the CPU it calls oneDNN directly, as torch.compile does, to pack the weights only once."""

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None,
        dtype: torch.dtype,
        padding: tuple[int, int] = (0, 0),
        stride: int = 1,
        groups: int = 1,
        pack: bool = True,
    ) -> None:
        self.weight = weight.detach().to(dtype, memory_format=torch.channels_last)
        self.bias = None if bias is None else bias.detach().to(dtype)
        self.padding, self.stride, self.groups = list(padding), [stride, stride], groups
        self.geometry = (self.padding, self.stride, [1, 1], groups)
        self.onednn = (
            weight.is_cpu
            and torch.backends.mkldnn.is_available()
            and (dtype == torch.float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported())
        )
        if self.onednn and pack:
            typical = [1, weight.shape[1] * groups, 32, 64]
            self.weight = torch.ops.mkldnn._reorder_convolution_weight(self.weight, *self.geometry, typical)

    def __call__(self, x: Tensor) -> Tensor:
        if self.onednn:
            return torch.ops.mkldnn._convolution_pointwise.default(
                x, self.weight, self.bias, *self.geometry, "none", [], ""
            )
        return F.conv2d(x, self.weight, self.bias, self.stride, self.padding, 1, self.groups)

    def add_to(self, target: Tensor, x: Tensor) -> None:
        """target += conv(x)"""
        if self.onednn:
            fused = torch.ops.mkldnn._convolution_pointwise_.binary
            fused(target, x, self.weight, self.bias, *self.geometry, "add", None, None, [], None)
        else:
            target += self(x)


class Norm:
    """Layer norm with the gain and bias of one time."""

    def __init__(self, affine: Affine, eps: float, dtype: torch.dtype) -> None:
        # Only the CPU kernel takes fp32 parameters beside a bf16 input.
        self.gain, self.bias = (part[0].detach().to(torch.float32 if part.is_cpu else dtype) for part in affine)
        self.eps = eps

    def __call__(self, x: Tensor) -> Tensor:
        return normalize(x, self.eps, self.gain, self.bias)
