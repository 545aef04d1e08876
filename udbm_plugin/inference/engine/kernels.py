"""The engine's operations, on frozen weights and channels-last tensors."""

import torch
import torch.nn.functional as F
from torch import Tensor

from udbm_plugin.archs.block import Affine
from udbm_plugin.archs.layers import normalize

_PACKED_PIXELS = 1024


class Conv:
    """A convolution. On the CPU it calls oneDNN directly, as torch.compile does, to fuse the add and reuse packing."""

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None,
        dtype: torch.dtype,
        padding: int = 0,
        stride: int = 1,
        groups: int = 1,
    ) -> None:
        self.weight = weight.detach().to(dtype, memory_format=torch.channels_last)
        self.bias = None if bias is None else bias.detach().to(dtype)
        self.padding, self.stride, self.groups = padding, stride, groups
        self.geometry = ([padding] * 2, [stride] * 2, [1, 1], groups)
        self.onednn = (
            weight.is_cpu
            and torch.backends.mkldnn.is_available()
            and (dtype == torch.float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported())
        )
        self._packed: tuple[torch.Size | None, Tensor] = (None, self.weight)

    def _weight_for(self, x: Tensor) -> Tensor:
        """oneDNN packs plain weights in every call, which shows only on small maps, so those keep their packing.

        It fits one shape only: going from one packed layout to another falls back to a very slow path.
        """
        shape, packed = x.shape, self._packed
        if shape[2] * shape[3] > _PACKED_PIXELS:
            return self.weight
        if shape != packed[0]:
            weight = torch.ops.mkldnn._reorder_convolution_weight(self.weight, *self.geometry, list(shape))
            packed = self._packed = shape, weight
        return packed[1]

    def __call__(self, x: Tensor) -> Tensor:
        if self.onednn:
            plain = torch.ops.mkldnn._convolution_pointwise.default
            return plain(x, self._weight_for(x), self.bias, *self.geometry, "none", [], "")
        return F.conv2d(x, self.weight, self.bias, self.stride, self.padding, 1, self.groups)

    def add_to(self, target: Tensor, x: Tensor) -> None:
        """target += conv(x)"""
        if self.onednn:
            fused = torch.ops.mkldnn._convolution_pointwise_.binary
            fused(target, x, self._weight_for(x), self.bias, *self.geometry, "add", None, None, [], None)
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
