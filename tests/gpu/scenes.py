"""What test_fake_card.py looks at. It runs as a script, and writes what it saw as JSON."""

import json
import sys
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

import torch
from basicsr.data import build_dataloader, build_dataset
from fake_cuda import CUDA, fake_card
from support import FAST, model_for, train_options

from udbm_plugin import Restorer
from udbm_plugin.archs import unet
from udbm_plugin.host.inputs import train_loader
from udbm_plugin.inference import exact
from udbm_plugin.inference.engine.unet import Engine
from udbm_plugin.memory import TensorBytes
from udbm_plugin.models import RelaxedBridgeModel, restoration_model
from udbm_plugin.networks.pipeline import Pipeline
from udbm_plugin.networks.spec import ModelSpec
from udbm_plugin.training.progress import Progress

DATA, FOLDER = Path(sys.argv[1]), Path(sys.argv[2])
ON_CARD = ["num_gpu=1", "train:precision=auto", "datasets:train:pin_memory=false", "train:terminal_share=0.5"]
ON_CARD += ["datasets:train:batch_size_per_gpu=3", "datasets:train:gt_size=32", "network_g:width=8"]
RESTORMER = {"type": "Restormer", "dim": 4, "num_blocks": [1] * 4, "num_refinement_blocks": 1, "heads": [1] * 4}


def bridge(estimator, denoiser):
    networks = {"type": "UDBMArch", "width": denoiser}, {"type": "UncertaintyArch", "width": estimator}
    return ModelSpec(*(network | {"depth": 1} for network in networks))


def train(card, *changes, stages=(("estimator", 1), ("bridge", 5)), validate=False):
    """A stage's first step sets it up. The second is like all others between two log lines."""
    model, seen = model_for(FOLDER, train_options(DATA), *ON_CARD, *changes), {}
    batches = iter(train_loader(model.opt, model.phases, range(1, 9)))
    for stage, first in stages:
        for iteration in (first, first + 1):
            with card.watching(seen.setdefault(stage, {})):
                try:
                    model.update_learning_rate(iteration)
                    model.feed_data(next(batches))
                    model.optimize_parameters(iteration)
                except RuntimeError:
                    if not any("mixed devices" in note for note in card.notes):
                        raise
        states = [value for o in model.optimizers for state in o.state.values() for value in state.values()]
        held = [*model.pipeline.parameters(), *model.net_g_ema.parameters(), *states]
        seen[stage] |= {"devices": sorted({str(tensor.device) for tensor in held}), "states": len(states)}
    if validate:
        with card.watching(seen.setdefault("validation", {})):
            loader = build_dataloader(build_dataset(model.opt["datasets"]["val_one"]), {"phase": "val"})
            model.validation(loader, model.iteration, None, False)
        seen["validation"]["scores"] = list(model.metric_results)
    return seen


def restore(card, spec, precision, **settings):
    restorer, seen = Restorer(Pipeline(spec), CUDA, precision), {}
    with card.watching(seen):
        result = restorer(torch.rand(1, 3, 50, 70).to(CUDA, non_blocking=True), **settings)
    return seen | {"device": str(result.device)}


def memory(widths, precision, side, **settings):
    restorer = Restorer(Pipeline(bridge(*widths)), CUDA, precision)
    with TensorBytes(CUDA) as made:
        restorer(torch.full((1, 3, 1, 1), 0.5).expand(1, 3, side, side), **settings)
    return {"peak": made.peak, "estimate": restorer.runner.memory_needed(side**2, **settings)}


def planted(card):
    """One fault of each sort."""
    record_step, decode = Progress.record_step, unet.Level.forward
    faults = {
        "device": mock.patch.object(RelaxedBridgeModel, "draw_noise", lambda self: torch.randn(self.lq.shape)),
        "precision": mock.patch.object(restoration_model, "autocast", lambda *_: nullcontext()),
        "layout": mock.patch.object(unet.Level, "forward", lambda self, x, time: decode(self, x.contiguous(), time)),
        "sync": mock.patch.object(Progress, "record_step", lambda s, i, skip: record_step(s, i, skip + skip.item())),
    }
    seen = {}
    for name, fault in faults.items():
        with fault:
            seen[name] = train(card, stages=[("bridge", 5)])["bridge"]
    with mock.patch.object(exact, "conv2d", torch.conv2d):
        seen["TF32"] = restore(card, bridge(4, 4), "fp32")
    with mock.patch.object(Engine, "memory_needed", lambda self, pixels, tlc: pixels * self.network.width * 4):
        seen["memory"] = memory((32, 48), "fp32", 2000)
    return seen


with fake_card() as card:
    report = {
        "Adam": train(card, validate=True),
        "Muon": train(card, *FAST),
        "restoring": {
            "bf16": restore(card, bridge(4, 16), "auto"),
            "fp32": restore(card, bridge(4, 16), "fp32", steps=2, tlc=True),
            "Restormer": restore(card, ModelSpec(RESTORMER), "fp32"),
        },
        "memory": {
            f"{widths}, {precision}, {side}², {settings}": memory(widths, precision, side, **settings)
            for widths, precision, side, settings in (
                ((32, 48), "fp32", 1040, {}),
                ((32, 48), "fp32", 2000, {}),
                ((32, 48), "bf16", 2000, {}),
                ((32, 48), "bf16", 4000, {"tlc": True}),
                ((16, 16), "bf16", 4000, {}),
                ((16, 16), "bf16", 4000, {"steps": 3}),
            )
        },
        "planted": planted(card),
    }
(FOLDER / "seen.json").write_text(json.dumps(report))
