"""A block's operations on an NVIDIA GPU, each with its neighbours in one pass over memory.

A map is a matrix with a row for each pixel. Sizes are given in eighths, which tells the compiler that it can load eight
channels at once. They are not compiled in, so that a few kernels serve every model and image.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor


@triton.jit(do_not_specialize=["pixels", "input_eighths", "output_eighths"])
def pointwise(
    x: tensor,
    weight: tensor,
    bias: tensor,
    scale: tensor | None,
    out: tensor,
    pixels: int,
    input_eighths: int,
    output_eighths: int,
    eps: float,
    mean_share: float,
    NORM: constexpr,
    GATE: constexpr,
    ROWS: constexpr,
    COLUMNS: constexpr,
    DEPTH: constexpr,
) -> None:
    """With NORM, out = conv(x / length), gated on request. Otherwise out += conv(x·scale)."""
    inputs, outputs = 8 * input_eighths, 8 * output_eighths
    across = tl.cdiv(outputs, COLUMNS)
    rows = tl.program_id(0) // across * ROWS + tl.arange(0, ROWS)[:, None]
    columns = tl.program_id(0) % across * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    first, second = tl.zeros((ROWS, COLUMNS), tl.float32), tl.zeros((ROWS, COLUMNS), tl.float32)
    sums, squares = tl.zeros((ROWS, DEPTH), tl.float32), tl.zeros((ROWS, DEPTH), tl.float32)
    for step in range(tl.cdiv(inputs, DEPTH)):
        k = step * DEPTH + tl.arange(0, DEPTH)
        a = tl.load(x + rows * inputs + k[None, :], (rows < pixels) & (k[None, :] < inputs), 0.0)
        if NORM:
            sums += a.to(tl.float32)
            squares += a.to(tl.float32) * a.to(tl.float32)
        if scale is not None:
            a = (a * tl.load(scale + k[None, :], k[None, :] < inputs, 0.0)).to(a.dtype)
        weights, inside = weight + columns * inputs + k[:, None], (columns < outputs) & (k[:, None] < inputs)
        # For fp32 operands, three TF32 products give fp32's accuracy.
        first = tl.dot(a, tl.load(weights, inside, 0.0), first, input_precision="tf32x3")
        if GATE:
            second = tl.dot(a, tl.load(weights + outputs * inputs, inside, 0.0), second, input_precision="tf32x3")
    out, inside = out + rows * outputs + columns, (rows < pixels) & (columns < outputs)
    offset = tl.load(bias + columns, columns < outputs)
    if NORM:
        total = tl.sum(sums, 1)
        factor = tl.rsqrt(tl.maximum(tl.sum(squares, 1) - mean_share * total * total, 0.0) + eps)[:, None]
        result = first * factor + offset
        if GATE:
            result *= second * factor + tl.load(bias + outputs + columns, columns < outputs)
    else:
        result = first + offset + tl.load(out, inside)
    tl.store(out, result, inside)


@triton.jit(do_not_specialize=["pixels", "above", "height", "width", "eighths"])
def depthwise_gate(
    x: tensor,
    taps: tensor,
    bias: tensor,
    out: tensor,
    sums: tensor,
    pixels: int,
    above: int,
    height: int,
    width: int,
    eighths: int,
    ROWS: constexpr,
    COLUMNS: constexpr,
) -> None:
    """out = gate(conv(x)), 3×3, and a row of `sums` for each tile. x is `height` high, from `above` rows higher."""
    channels = 8 * eighths
    across = tl.cdiv(channels, COLUMNS)
    tile = tl.program_id(0) // across
    rows = tile * ROWS + tl.arange(0, ROWS)[:, None]
    columns = tl.program_id(0) % across * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    real = columns < channels
    top, left, inside = rows // width + above - 1, rows % width - 1, (rows < pixels) & real
    first = tl.zeros((ROWS, COLUMNS), tl.float32) + tl.load(bias + columns, real, 0.0)
    second = tl.zeros((ROWS, COLUMNS), tl.float32) + tl.load(bias + channels + columns, real, 0.0)
    for tap in tl.static_range(9):
        i, j = top + tap // 3, left + tap % 3
        source, weights = x + (i * width + j) * 2 * channels + columns, taps + tap * 2 * channels + columns
        there = inside & (i >= 0) & (i < height) & (j >= 0) & (j < width)
        first += tl.load(source, there, 0.0) * tl.load(weights, real, 0.0)
        second += tl.load(source + channels, there, 0.0) * tl.load(weights + channels, real, 0.0)
    result = tl.where(inside, first * second, 0.0)
    tl.store(out + rows * channels + columns, result, inside)
    tl.store(sums + tile * channels + columns, tl.sum(result, 0)[None, :], real)
