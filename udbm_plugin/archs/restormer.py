"""Restormer (Zamir et al., CVPR 2022), with the official constructor arguments and state-dict keys."""

from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from udbm_plugin.archs.layers import Recomputable, normalize
from udbm_plugin.archs.unet import count_children, require_counts


class _Norm(nn.LayerNorm):
    def forward(self, x: Tensor) -> Tensor:
        if self.bias is not None:
            return normalize(x, self.eps, self.weight.to(x.dtype), self.bias.to(x.dtype))
        # "BiasFree" divides by the deviation about the mean, but does not subtract that mean.
        scale = torch.rsqrt(x.float().var(1, correction=0, keepdim=True) + self.eps)
        return x * scale.to(x.dtype) * self.weight.to(x.dtype)[:, None, None]


def _depthwise(channels: int, bias: bool) -> nn.Conv2d:
    return nn.Conv2d(channels, channels, 3, padding=1, groups=channels, bias=bias)


class _ChannelAttention(nn.Module):
    """Each head attends over channels, by the cosine between their maps."""

    def __init__(self, channels: int, heads: int, bias: bool) -> None:
        super().__init__()
        self.temperature = nn.Parameter(torch.ones(heads, 1, 1))
        self.qkv = nn.Conv2d(channels, 3 * channels, 1, bias=bias)
        self.qkv_dwconv = _depthwise(3 * channels, bias)
        self.project_out = nn.Conv2d(channels, channels, 1, bias=bias)

    def forward(self, x: Tensor) -> Tensor:
        batch, channels, height, width = x.shape
        pixels = self.qkv_dwconv(self.qkv(x)).permute(0, 2, 3, 1)
        q, k, v = pixels.reshape(batch, height * width, 3, len(self.temperature), -1).permute(2, 0, 3, 1, 4)
        # Scaling the small matrix of products is cheaper than normalising q and k.
        q_scale, k_scale = (z.square().sum(2, keepdim=True).float().clamp(min=1e-24).rsqrt() for z in (q, k))
        weights = ((q.transpose(2, 3) @ k) * q_scale.transpose(2, 3) * k_scale * self.temperature).softmax(-1)
        mixed = (v @ weights.transpose(2, 3).to(v.dtype)).transpose(1, 2).reshape(batch, height, width, channels)
        return self.project_out(mixed.permute(0, 3, 1, 2))


class _GatedFeedForward(nn.Module):
    def __init__(self, channels: int, hidden: int, bias: bool) -> None:
        super().__init__()
        self.project_in = nn.Conv2d(channels, 2 * hidden, 1, bias=bias)
        self.dwconv = _depthwise(2 * hidden, bias)
        self.project_out = nn.Conv2d(hidden, channels, 1, bias=bias)

    def forward(self, x: Tensor) -> Tensor:
        opening, value = self.dwconv(self.project_in(x)).chunk(2, dim=1)
        return self.project_out(F.gelu(opening.contiguous(memory_format=torch.channels_last)) * value)


class _Block(Recomputable):
    def __init__(self, channels: int, heads: int, expansion: float, bias: bool, centred: bool) -> None:
        super().__init__()
        self.norm1 = nn.Sequential(OrderedDict(body=_Norm(channels, bias=centred)))
        self.attn = _ChannelAttention(channels, heads, bias)
        self.norm2 = nn.Sequential(OrderedDict(body=_Norm(channels, bias=centred)))
        self.ffn = _GatedFeedForward(channels, int(channels * expansion), bias)

    def forward(self, x: Tensor) -> Tensor:
        return self.run(self._body, x)

    def _body(self, x: Tensor) -> Tensor:
        x = x + self.attn(self.norm1(x))
        return x + self.ffn(self.norm2(x))


class _Resample(nn.Module):
    def __init__(self, channels: int, up: bool) -> None:
        super().__init__()
        conv = nn.Conv2d(channels, 2 * channels if up else channels // 2, 3, padding=1, bias=False)
        self.body = nn.Sequential(conv, nn.PixelShuffle(2) if up else nn.PixelUnshuffle(2))

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x).contiguous(memory_format=torch.channels_last)


class Restormer(nn.Module):
    """Maps [0, 1] images whose sides are multiples of 8 to [0, 1] images."""

    pad_multiple = 8

    def __init__(
        self,
        inp_channels: int = 3,
        out_channels: int = 3,
        dim: int = 48,
        num_blocks: Sequence[int] = (4, 6, 6, 8),
        num_refinement_blocks: int = 4,
        heads: Sequence[int] = (1, 2, 4, 8),
        ffn_expansion_factor: float = 2.66,
        bias: bool = False,
        LayerNorm_type: str = "WithBias",
        dual_pixel_task: bool = False,
    ) -> None:
        super().__init__()
        if LayerNorm_type not in ("WithBias", "BiasFree"):
            raise ValueError("LayerNorm_type must be WithBias or BiasFree")
        require_counts(*num_blocks, num_refinement_blocks)
        if not len(num_blocks) == len(heads) == 4 or any(n < 1 or dim * 2**i % n for i, n in enumerate(heads)):
            raise ValueError("give four block counts, and four head counts that divide their levels' channels")

        def stack(channels: int, level: int, blocks: int | None = None) -> nn.Sequential:
            settings = (channels, heads[level], ffn_expansion_factor, bias, LayerNorm_type == "WithBias")
            return nn.Sequential(*(_Block(*settings) for _ in range(num_blocks[level] if blocks is None else blocks)))

        self.patch_embed = nn.ModuleDict({"proj": nn.Conv2d(inp_channels, dim, 3, padding=1, bias=False)})
        for level in range(3):
            channels, name = dim * 2**level, level + 1
            self.add_module(f"encoder_level{name}", stack(channels, level))
            self.add_module(f"down{name}_{name + 1}", _Resample(channels, up=False))
            self.add_module(f"up{name + 1}_{name}", _Resample(2 * channels, up=True))
            # The top level keeps both halves of its concatenated skip.
            merge = nn.Conv2d(2 * channels, channels, 1, bias=bias) if level else nn.Identity()
            self.add_module(f"reduce_chan_level{name}", merge)
            self.add_module(f"decoder_level{name}", stack(channels if level else 2 * dim, level))
        self.latent = stack(8 * dim, 3)
        self.refinement = stack(2 * dim, 0, num_refinement_blocks)
        self.skip_conv = nn.Conv2d(dim, 2 * dim, 1, bias=bias) if dual_pixel_task else None
        self.output = nn.Conv2d(2 * dim, out_channels, 3, padding=1, bias=bias)

    def forward(self, image: Tensor) -> Tensor:
        x = embedded = self.patch_embed["proj"](image.contiguous(memory_format=torch.channels_last))
        skips = []
        for name in (1, 2, 3):
            skips.append(getattr(self, f"encoder_level{name}")(x))
            x = getattr(self, f"down{name}_{name + 1}")(skips[-1])
        x = self.latent(x)
        for name in (3, 2, 1):
            x = torch.cat([getattr(self, f"up{name + 1}_{name}")(x), skips.pop()], dim=1)
            x = getattr(self, f"decoder_level{name}")(getattr(self, f"reduce_chan_level{name}")(x))
        x = self.refinement(x)
        return self.output(x) + image if self.skip_conv is None else self.output(x + self.skip_conv(embedded))

    @staticmethod
    def recognize(weights: dict[str, Tensor]) -> dict[str, Any] | None:
        """The constructor arguments, if this is an official state dict."""
        if not {"latent.0.attn.temperature", "refinement.0.attn.temperature"} <= weights.keys():
            return None
        stacks = ("encoder_level1", "encoder_level2", "encoder_level3", "latent")
        dim, channels = weights["patch_embed.proj.weight"].shape[:2]
        hidden = weights["latent.0.ffn.project_out.weight"].shape[1]
        return {
            "inp_channels": channels,
            "out_channels": len(weights["output.weight"]),
            "dim": dim,
            "num_blocks": [count_children(weights, name) for name in stacks],
            "num_refinement_blocks": count_children(weights, "refinement"),
            "heads": [len(weights[f"{name}.0.attn.temperature"]) for name in stacks],
            # Any factor that rounds down to the widest level's size also does so on the narrower ones.
            "ffn_expansion_factor": (hidden + 0.5) / (8 * dim),
            "bias": "output.bias" in weights,
            "LayerNorm_type": "WithBias" if "latent.0.norm1.body.bias" in weights else "BiasFree",
            "dual_pixel_task": "skip_conv.weight" in weights,
        }
