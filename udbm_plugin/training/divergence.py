"""Whether weights have diverged. They are usually still finite then, so only running them tells."""

import torch
from torch import Tensor, nn

from udbm_plugin.networks.building import call
from udbm_plugin.networks.pipeline import Pipeline, to_signed

# A network's first three channels are an image or a difference of two, so a sound one's are under 2.
LIMIT = 10


@torch.no_grad()
def has_diverged(pipeline: Pipeline, images: Tensor) -> bool:
    """Whether, on every one of these training inputs, some network's mean output is past `LIMIT` or is NaN."""
    sizes = []

    def run(network: nn.Module, x: Tensor, time: Tensor | None) -> Tensor:
        output = call(network, x, time)
        sizes.append(output[:, :3].abs().reshape(len(images), -1).mean(1))
        return output

    noise = torch.randn(images.shape, generator=torch.Generator().manual_seed(0)).to(images.device)
    pipeline.eval().restore(run, to_signed(images), lambda: noise)
    return bool(sizes) and not (torch.stack(sizes).amax(0) < LIMIT).any()
