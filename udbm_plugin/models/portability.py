"""Whether a checkpoint alone, as `udbm restore` and export use it, gives what its model's validation gives."""

import copy
import logging
from dataclasses import replace
from typing import Any

import torch

from udbm_plugin.config.schema import MODELS
from udbm_plugin.evaluation.validator import visuals_of
from udbm_plugin.inference.restorer import Restorer
from udbm_plugin.networks.building import pad_to_multiple
from udbm_plugin.networks.pipeline import build_pipeline
from udbm_plugin.networks.spec import ModelSpec


def describe(model: Any, base: type[Any]) -> ModelSpec:
    """The description to save. It names `model`, a subclass of `base`, if only that can run the checkpoint."""
    spec, kind = replace(model.pipeline.spec, tested_by=None), type(model)
    if kind.__name__ in MODELS and kind.__module__.startswith("udbm_plugin."):
        return spec
    reason = _disagreement(model, spec) if kind.test is base.test else "it overrides test"
    if reason is None:
        return spec
    logging.getLogger("basicsr").warning(f"Only test.py with {kind.__name__} can run this checkpoint, as {reason}.")
    return replace(spec, tested_by=kind.__name__, modules=spec.modules | {kind.__name__: kind.__module__})


def _disagreement(model: Any, spec: ModelSpec) -> str | None:
    """`feed_data` may prepare inputs, and `__init__` may alter the networks. Only a trial shows whether they do."""
    image, val = torch.rand(3, 45, 61, generator=torch.Generator().manual_seed(0)), model.options.val
    trial = copy.copy(model)  # which leaves the model's own lq, gt and output alone
    trial.is_train = False
    try:
        item = {key: values[0] for key, values in model.last_data.items()} or {"lq": image, "gt": image}
        rebuilt = build_pipeline(spec)
        rebuilt.load_state_dict(model.averaged_pipeline().state_dict())
        restorer = Restorer(rebuilt, model.device, val.precision)
        lq = item["lq"].cpu()
        alone = restorer(pad_to_multiple(lq[None], val.window_size), equalize=False, tile=False, **val.sampling)
        alone = alone[0, :, : lq.shape[1], : lq.shape[2]]
        difference = float((visuals_of(trial, item)["result"][0] - alone).abs().max())
    except Exception as error:
        return f"validating a training sample fails with {error!r}"
    agrees = difference < (1e-4 if val.precision == "fp32" else 2e-2)
    return None if agrees else f"its result differs by {difference:.2g} from the checkpoint's alone"
