"""Reading the two checkpoints of the authors' release."""

from pathlib import Path

import torch

from udbm_plugin.archs import UDBMArch
from udbm_plugin.archs.block import NAFBlock
from udbm_plugin.archs.unet import count_children
from udbm_plugin.errors import UdbmError
from udbm_plugin.networks.checkpoint import Checkpoint, Weights, read_torch_file
from udbm_plugin.networks.pipeline import Pipeline
from udbm_plugin.networks.spec import ModelSpec

# The release feeds its estimator this constant as the time.
_ESTIMATOR_TIME = 0.10997057


def convert(stage1: Path, stage2: Path) -> Pipeline:
    """The model that the authors' `stage1.pt` and `model-600.pt` make together."""
    if stage1.resolve() == stage2.resolve():
        raise UdbmError(f"{stage1} is given twice. Give stage1.pt first and model-600.pt second.")
    estimator, estimator_size = _read_network(stage1, "model", "model.unet0.")
    denoiser, denoiser_size = _read_network(stage2, "ema", "ema_model.model.unet0.")
    # The two files have one layout, but in every released model the estimator is the smaller network.
    if estimator_size["width"] > denoiser_size["width"] or (
        estimator_size["width"] == denoiser_size["width"] and estimator_size["depth"] > denoiser_size["depth"]
    ):
        raise UdbmError(
            f"{stage1} holds a larger network than {stage2}, so the files look swapped or from different models. "
            "Give stage1.pt first and model-600.pt second."
        )
    spec = ModelSpec(
        {"type": "UDBMArch", **denoiser_size}, {"type": "UncertaintyArch", **estimator_size}, equalize=True
    )
    pipeline = Pipeline(spec)
    pipeline.estimator.load_state_dict(_fold(estimator))
    pipeline.denoiser.load_state_dict(denoiser.state_dict())
    return pipeline


def _read_network(path: Path, entry: str, prefix: str) -> tuple[UDBMArch, dict[str, int]]:
    weights = read_torch_file(path).get(entry)
    if not isinstance(weights, dict) or prefix + "intro.weight" not in weights:
        raise UdbmError(
            f"{path} has no '{prefix}*' weights under '{entry}', so it is not from the UDBM authors' release. "
            "Give their stage1.pt and model-600.pt."
        )
    width, depth = len(weights[prefix + "intro.weight"]), count_children(weights, prefix + "encoders.3")
    network = UDBMArch(width, depth)
    Checkpoint(path, None, weights, entry).load_into(network, prefix)
    return network, {"width": width, "depth": depth}


@torch.no_grad()
def _fold(network: UDBMArch) -> Weights:
    """Fold the estimator's constant time and doubled input into the weights of a plain network."""
    weights = {
        name: value for name, value in network.state_dict().items() if "mlp." not in name and not name.endswith(".g")
    }
    weights["intro.weight"] = weights["intro.weight"][:, :3] + weights["intro.weight"][:, 3:]
    time = network.embed(torch.tensor([_ESTIMATOR_TIME]))
    for name, block in network.named_modules():
        if isinstance(block, NAFBlock):
            for norm, affine in zip(("norm1", "norm2"), block.affines(time), strict=True):
                weights[f"{name}.{norm}.weight"], weights[f"{name}.{norm}.bias"] = affine.gain[0], affine.bias[0]
    return weights
