"""The four perturbations of the uncertainty map in Appendix J.2."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from udbm_plugin.data.equalize import equalize
from udbm_plugin.data.images import encode, to_array, to_tensor
from udbm_plugin.evaluation.analysis import Analysis, require_bridge
from udbm_plugin.evaluation.metrics import psnr
from udbm_plugin.evaluation.pictures import grid, shrink
from udbm_plugin.inference.restorer import Restorer
from udbm_plugin.networks.pipeline import to_signed, to_unit


def analyze_perturbations(restorer: Restorer, photo: np.ndarray, target: np.ndarray | None = None) -> Analysis:
    require_bridge(restorer)
    pipeline, image = restorer.pipeline, to_tensor(photo).to(restorer.device)
    image = equalize(image) if restorer.judge(image) == "underexposed" else image
    lq = to_signed(image)[None]
    noise = restorer.noise_source(lq, seed=1)()
    with restorer.runner.session() as run:

        def restore(adjust: Callable[[Tensor], Tensor] | None) -> np.ndarray:
            return to_array(to_unit(pipeline.restore(run, lq, restorer.noise_source(lq, 0), adjust=adjust)[0][0]))

        perturbations: dict[str, tuple[Callable[[float, Tensor], Tensor], tuple[float, ...]]] = {
            "noise on u": (lambda k, u: u + k * noise, (1, 5, 10, 50)),
            "noise on the estimator's input": (lambda k, u: pipeline.uncertainty(run, lq + k * noise), (0.5, 1, 2, 5)),
            "scaled u": (lambda k, u: k * u, (0.5, 2, 5, 10)),
            "constant u": (lambda k, u: torch.full_like(u, k), (0, 0.3, 0.5, 1)),
        }
        usual = restore(None)
        results = {name: {k: restore(partial(change, k)) for k in ks} for name, (change, ks) in perturbations.items()}
    references = {"psnr to unperturbed": usual, **({} if target is None else {"psnr to target": target})}
    unperturbed: dict[Any, np.ndarray] = {"": usual}
    rows: list[dict[str, Any]] = [
        {"perturbation": name, "k": k, **{title: psnr(result, other) for title, other in references.items()}}
        for name, line in {"none": unperturbed, **results}.items()
        for k, result in line.items()
    ]
    top = [("input", to_array(image)), ("unperturbed", usual), *([] if target is None else [("target", target)])]
    lines = [top, *([(f"{name}, k = {k:g}", result) for k, result in line.items()] for name, line in results.items())]
    return Analysis(rows, encode(grid([[(caption, shrink(x, 400)) for caption, x in line] for line in lines])))
