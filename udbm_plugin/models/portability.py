"""Whether a checkpoint alone, as `udbm restore` and export use it, gives what its model's validation gives."""

import copy
from dataclasses import replace
from typing import Any

import torch

from udbm_plugin.evaluation.validator import visuals_of
from udbm_plugin.inference.restorer import Restorer
from udbm_plugin.networks.pipeline import build_pipeline
from udbm_plugin.networks.spec import ModelSpec


def describe(model: Any, base: type[Any]) -> ModelSpec:
    """The description to save. It names `model`, a subclass of `base`, if only that can run the checkpoint."""
    spec, name = replace(model.pipeline.spec, tested_by=None), type(model).__name__
    if type(model).__module__.startswith("udbm_plugin.") or (type(model).test is base.test and _agrees(model, spec)):
        return spec
    return replace(spec, tested_by=name, modules=spec.modules | {name: type(model).__module__})


def _agrees(model: Any, spec: ModelSpec) -> bool:
    """`feed_data` may prepare inputs, and `__init__` may alter the networks. Only a trial shows whether they do."""
    image, val = torch.rand(3, 45, 61, generator=torch.Generator().manual_seed(0)), model.options.val
    trial = copy.copy(model)  # which leaves the model's own lq, gt and output alone
    trial.is_train = False
    try:
        rebuilt = build_pipeline(spec)
        rebuilt.load_state_dict(model.averaged_pipeline().state_dict())
        alone = Restorer(rebuilt, model.device, val.precision)(image, equalize=False, **val.sampling)
        result = visuals_of(trial, {"lq": image, "gt": image, "lq_path": "trial.png", "gt_path": "trial.png"})["result"]
        return torch.allclose(result[0], alone, rtol=0, atol=1e-4 if val.precision == "fp32" else 2e-2)
    except Exception:  # the user's code needs more than an image
        return False
