"""Convolutions that stay in fp32 on a GPU, where cuDNN would round to TF32 and search for algorithms at each new size.

`torch.backends.cudnn.flags` would change every thread of the process, so the choice is passed with each call instead.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.modules.utils import _pair
from torch.overrides import TorchFunctionMode

Sides = int | Sequence[int]


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sides = 1,
    padding: Sides | str = 0,
    dilation: Sides = 1,
    groups: int = 1,
) -> Tensor:
    """As `F.conv2d`."""
    if isinstance(padding, str):
        spans = [step * (size - 1) for step, size in zip(_pair(dilation), weight.shape[2:], strict=True)]
        rows, columns = ((span // 2, span - span // 2) if padding == "same" else (0, 0) for span in spans)
        input, padding = torch.nn.functional.pad(input, (*columns, *rows)), 0
    return _convolve(input, weight, bias, stride, padding, dilation, False, 0, groups)


def _conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sides = 1,
    padding: Sides = 0,
    output_padding: Sides = 0,
    groups: int = 1,
    dilation: Sides = 1,
) -> Tensor:
    return _convolve(input, weight, bias, stride, padding, dilation, True, output_padding, groups)


def _convolve(x: Tensor, weight: Tensor, bias: Tensor | None, *geometry: Any) -> Tensor:
    if x.ndim == 3:
        return _convolve(x[None], weight, bias, *geometry)[0]
    stride, padding, dilation, transposed, output_padding, groups = geometry
    sides = [list(_pair(value)) for value in (stride, padding, dilation, output_padding)]
    convolve = _opaque if torch.compiler.is_compiling() else _without_tf32
    return convolve(x, weight, bias, sides[0], sides[1], sides[2], transposed, sides[3], groups)


def _without_tf32(*arguments: Any) -> Tensor:
    flags = {"benchmark": False, "deterministic": False, "cudnn_enabled": torch.backends.cudnn.enabled}
    return torch._convolution(*arguments, **flags, allow_tf32=False)  # type: ignore[call-overload]


# Inductor would drop those flags from a call that it knows.
_library = torch.library.Library("udbm", "DEF")
_library.define("convolution" + str(torch.ops.aten.convolution.default._schema).removeprefix("aten::convolution"))
for _key, _kernel in (("CompositeExplicitAutograd", _without_tf32), ("Meta", torch.convolution)):
    _library.impl(
        "convolution", lambda *a, kernel=_kernel: kernel(*a).contiguous(memory_format=torch.channels_last), _key
    )
_opaque = torch.ops.udbm.convolution


class ExactConvolutions(TorchFunctionMode):
    """Inside this context, and on this thread alone, any network's 2-D convolutions are those above."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.conv2d:
            func = conv2d
        elif func is torch.conv_transpose2d:
            func = _conv_transpose2d
        return func(*args, **(kwargs or {}))
