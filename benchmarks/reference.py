"""The authors' way of running UDBM: op by op, in eager fp32 NCHW, neither slowed nor tuned.

It shares no code with the package, so it is both the benchmarks' baseline and the tests' oracle.
"""

import math
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

SIZES = {"S": ((16, 10), (16, 28)), "M": ((16, 28), (24, 28)), "L": ((32, 16), (48, 28))}
ESTIMATOR_TIME = 0.10997057


class Gate(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        a, b = x.chunk(2, dim=1)
        return a * b


class Norm(nn.Module):
    def __init__(self, c: int) -> None:
        super().__init__()
        self.g = nn.Parameter(torch.ones(1, c, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        variance = x.var(dim=1, correction=0, keepdim=True)
        return (x - x.mean(dim=1, keepdim=True)) * (variance + 1e-5).rsqrt() * self.g


class Block(nn.Module):
    def __init__(self, c: int, w: int) -> None:
        super().__init__()
        self.gate = Gate()
        self.mlp = nn.Sequential(Gate(), nn.Linear(2 * w, 4 * c))
        self.norm1, self.norm2 = Norm(c), Norm(c)
        self.conv1, self.conv4 = nn.Conv2d(c, 2 * c, 1), nn.Conv2d(c, 2 * c, 1)
        self.conv2 = nn.Conv2d(2 * c, 2 * c, 3, padding=1, groups=2 * c)
        self.conv3, self.conv5 = nn.Conv2d(c, c, 1), nn.Conv2d(c, c, 1)
        self.sca = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(c, c, 1))
        self.beta = nn.Parameter(torch.zeros(1, c, 1, 1))
        self.gamma = nn.Parameter(torch.zeros(1, c, 1, 1))

    def forward(self, x: Tensor, e: Tensor) -> Tensor:
        shift1, scale1, shift2, scale2 = self.mlp(e)[:, :, None, None].chunk(4, dim=1)
        y = self.gate(self.conv2(self.conv1(self.norm1(x) * (1 + scale1) + shift1)))
        x = x + self.beta * self.conv3(y * self.sca(y))
        return x + self.gamma * self.conv5(self.gate(self.conv4(self.norm2(x) * (1 + scale2) + shift2)))


class Network(nn.Module):
    def __init__(self, w: int, depth: int) -> None:
        super().__init__()
        self.w = w
        self.time_mlp = nn.Sequential(nn.Identity(), nn.Linear(w, 4 * w), nn.GELU(), nn.Linear(4 * w, 4 * w))
        self.intro, self.ending = nn.Conv2d(6, w, 3, padding=1), nn.Conv2d(w, 3, 3, padding=1)
        self.encoders, self.downs, self.ups, self.decoders = (nn.ModuleList() for _ in range(4))
        for c, count in ((w, 1), (2 * w, 1), (4 * w, 1), (8 * w, depth)):
            self.encoders.append(nn.ModuleList(Block(c, w) for _ in range(count)))
            self.downs.append(nn.Conv2d(c, 2 * c, 2, stride=2))
        self.middle_blks = nn.ModuleList([Block(16 * w, w)])
        for c in (8 * w, 4 * w, 2 * w, w):
            self.ups.append(nn.Sequential(nn.Conv2d(2 * c, 4 * c, 1, bias=False), nn.PixelShuffle(2)))
            self.decoders.append(nn.ModuleList([Block(c, w)]))

    def forward(self, x: Tensor, time: Tensor) -> Tensor:
        height, width = x.shape[2:]
        frequencies = torch.exp(-math.log(10000) * torch.arange(self.w // 2, device=x.device) / (self.w // 2 - 1))
        angles = time.reshape(-1, 1) * frequencies
        e = self.time_mlp(torch.cat([angles.sin(), angles.cos()], dim=1))
        x = self.intro(F.pad(x, (0, -width % 16, 0, -height % 16)))
        skips = []
        for blocks, down in zip(self.encoders, self.downs, strict=True):
            for block in blocks.children():
                x = block(x, e)
            skips.append(x)
            x = down(x)
        x = self.middle_blks[0](x, e)
        for blocks, up in zip(self.decoders, self.ups, strict=True):
            x = next(blocks.children())(up(x) + skips.pop(), e)
        return self.ending(x)[:, :, :height, :width]


def coefficients(t: Tensor, u: Tensor | float) -> tuple[Tensor, Tensor, Tensor]:
    pi = (1 - u) + 0.5 * u
    alpha = t**pi / (t**pi + (1 - t) ** pi)
    return alpha, 1 - alpha, (1 + u) * (20 * t * (1 - t) + t**2)


class Reference(nn.Module):
    """Both networks, with random weights whose `beta`, `gamma` and gains are not their trivial starting values."""

    def __init__(self, estimator: tuple[int, int], denoiser: tuple[int, int], seed: int = 0) -> None:
        super().__init__()
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            self.estimator, self.denoiser = Network(*estimator), Network(*denoiser)
            for name, parameter in self.named_parameters():
                if name.endswith((".beta", ".gamma", ".g")):
                    parameter.data += 0.2 * torch.randn_like(parameter)

    def save(self, folder: Path) -> tuple[Path, Path]:
        """Write the two files as the authors lay them out."""
        first, second = folder / "stage1.pt", folder / "model-600.pt"
        torch.save({"model": self.estimator.state_dict(prefix="model.unet0."), "ema": {}}, first)
        torch.save({"model": {}, "ema": self.denoiser.state_dict(prefix="ema_model.model.unet0.")}, second)
        return first, second

    def residual(self, lq: Tensor) -> Tensor:
        return self.estimator(torch.cat([lq, lq], dim=1), lq.new_tensor(ESTIMATOR_TIME))

    @torch.no_grad()
    def uncertainty(self, lq: Tensor) -> Tensor:
        return self.residual(lq).abs().clamp(max=2) / 2

    def predict(self, x: Tensor, lq: Tensor, t: Tensor) -> Tensor:
        return lq - self.denoiser(torch.cat([x, lq], dim=1), 1000 * coefficients(t, 0.5)[1])

    @torch.no_grad()
    def forward(self, image: Tensor, noise: Tensor, steps: int = 1) -> Tensor:
        """Restore a [0, 1] image with DDIM."""
        lq = 2 * image - 1
        u = self.uncertainty(lq)
        x = lq + (1 + u) * noise
        for step in range(steps, 0, -1):
            t = lq.new_tensor(step / steps)
            hq = self.predict(x, lq, t).clamp(-1, 1)
            if step > 1:
                alpha, gamma, beta = coefficients(t, u)
                noise = (x - alpha * lq - gamma * hq) / beta
                alpha, gamma, beta = coefficients(lq.new_tensor((step - 1) / steps), u)
                x = alpha * lq + gamma * hq + beta * noise
        return (hq + 1) / 2

    def estimator_loss(self, lq: Tensor, hq: Tensor) -> Tensor:
        return F.l1_loss(self.residual(lq), lq - hq)

    def bridge_loss(self, lq: Tensor, hq: Tensor, t: Tensor, noise: Tensor) -> Tensor:
        alpha, gamma, beta = coefficients(t.view(-1, 1, 1, 1), self.uncertainty(lq))
        return F.l1_loss(self.predict(alpha * lq + gamma * hq + beta * noise, lq, t), hq)
