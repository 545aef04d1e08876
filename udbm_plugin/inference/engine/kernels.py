"""The engine's operations, on frozen weights. They are fastest channels last, but cuDNN may answer in any layout."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from udbm_plugin.archs.block import Affine
from udbm_plugin.archs.layers import normalize
from udbm_plugin.hardware import has_onednn_calls
from udbm_plugin.inference import exact
from udbm_plugin.inference.engine import basis

_VECTOR = 32  # torch's CPU loops take this many bf16 values at once, and any rest one by one


class Conv:
    """A convolution. On the CPU it calls oneDNN directly, as torch.compile does, to fuse the add and reuse packing."""

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None,
        dtype: torch.dtype,
        padding: int = 0,
        stride: tuple[int, int] = (1, 1),
        groups: int = 1,
    ) -> None:
        self.weight = weight.detach().to(dtype, memory_format=torch.channels_last)
        self.bias = None if bias is None else bias.detach().to(dtype)
        self.geometry = ([padding] * 2, list(stride), [1, 1], groups)
        self.onednn = has_onednn_calls(weight, dtype)
        self._seen: object = None
        self._packed: tuple[object, Tensor] = (None, self.weight)

    def _weight_for(self, x: Tensor) -> Tensor:
        """oneDNN packs plain weights in every call, so a shape that comes twice in a row keeps its packing.

        It fits that shape only: going from one packed layout to another falls back to a very slow path.
        """
        key, (fits, packed) = (x.shape, torch.get_num_threads()), self._packed
        before, self._seen = self._seen, key
        if key == fits:
            return packed
        if key != before:
            return self.weight
        packed = torch.ops.mkldnn._reorder_convolution_weight(self.weight, *self.geometry, list(x.shape))
        self._packed = key, packed
        return packed

    def __call__(self, x: Tensor) -> Tensor:
        if self.onednn:
            plain = torch.ops.mkldnn._convolution_pointwise.default
            return plain(x, self._weight_for(x), self.bias, *self.geometry, "none", [], "")
        padding, stride, dilation, groups = self.geometry
        return exact.conv2d(x, self.weight, self.bias, stride, padding, dilation, groups)

    def add_to(self, target: Tensor, x: Tensor) -> None:
        """target += conv(x)"""
        if self.onednn:
            fused = torch.ops.mkldnn._convolution_pointwise_.binary
            fused(target, x, self._weight_for(x), self.bias, *self.geometry, "add", None, None, [], None)
        else:
            target += self(x)


class ImageConv(Conv):
    """A 3×3 convolution to a few channels. They fill too little of a vector, so it makes `pixels` of a row at once."""

    def __init__(self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype, pixels: int) -> None:
        shifted = torch.cat([F.pad(weight, (shift, pixels - 1 - shift)) for shift in range(pixels)])
        super().__init__(shifted, None if bias is None else bias.repeat(pixels), dtype, 1, (1, pixels))

    def __call__(self, x: Tensor) -> Tensor:
        return super().__call__(x).permute(0, 2, 3, 1).reshape(1, *x.shape[2:], -1).permute(0, 3, 1, 2)


class WideNormConv:
    """conv(affine(norm x)), with torch's norm."""

    def __init__(self, conv: Conv, affine: Affine, eps: float, dtype: torch.dtype) -> None:
        # Only the CPU kernel takes fp32 parameters beside a bf16 input.
        self.gain, self.bias = (part[0].detach().to(torch.float32 if part.is_cpu else dtype) for part in affine)
        self.conv, self.eps = conv, eps

    def __call__(self, x: Tensor) -> Tensor:
        return self.conv(normalize(x, self.eps, self.gain, self.bias))


def with_affine(conv: nn.Conv2d, affine: Affine) -> tuple[Tensor, Tensor]:
    """A matrix and a bias for conv(affine(norm x)). They take a stored pixel, divided by its centred length."""
    assert conv.bias is not None
    matrix = conv.weight.flatten(1)
    weight = basis.reading_centred(matrix * (affine.gain * conv.in_channels**0.5))
    return weight, conv.bias + (matrix * affine.bias).sum(1)


class NarrowNormConv:
    """The same for a map in the basis of `basis.py`. All but one factor for each pixel goes into the weights."""

    def __init__(self, conv: nn.Conv2d, affine: Affine, eps: float, dtype: torch.dtype) -> None:
        channels, (weight, bias) = conv.in_channels, with_affine(conv, affine)
        self.conv = Conv(weight[..., None, None], bias, dtype)
        self.eps = weight.new_full((1,), channels * eps)
        self.widen = weight.is_cpu and channels % _VECTOR > 0

    def __call__(self, x: Tensor) -> Tensor:
        length = torch.linalg.vector_norm(x, dim=1, keepdim=True)
        factor = torch.addcmul(self.eps, length, length).rsqrt_()
        if x.dtype == factor.dtype:
            return self.conv(x * factor)
        return self.conv(x.float().mul_(factor).to(x.dtype) if self.widen else x * factor.to(x.dtype))
