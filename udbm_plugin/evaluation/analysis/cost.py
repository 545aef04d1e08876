"""Parameters, multiply-adds and latency."""

import time
from statistics import median
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from udbm_plugin.evaluation.analysis import Analysis
from udbm_plugin.inference.restorer import Restorer
from udbm_plugin.networks.building import call
from udbm_plugin.networks.pipeline import Pipeline


def count_macs(pipeline: Pipeline, side: int = 256) -> dict[nn.Module, int]:
    """The multiply-adds of each network in one step on a square image."""
    macs = {}

    def run(network: nn.Module, x: Tensor, t: Tensor | None) -> Tensor:
        with FlopCounterMode(display=False) as counter:
            output = call(network, x, t)
        macs[network] = counter.get_total_flops() // 2
        return output

    image = next(pipeline.parameters()).new_zeros(1, 3, side, side)
    with torch.no_grad():
        pipeline.restore(run, image, image.clone)
    return macs


def analyze_cost(restorer: Restorer, repeats: int = 5) -> Analysis:
    """As in Table 1: multiply-adds at 256² and latency at 512²."""
    macs, parameters = count_macs(restorer.pipeline), restorer.pipeline.parameter_counts()
    rows: list[dict[str, Any]] = [
        {
            "network": name,
            "parameters": parameters[name],
            "GMACs at 256": macs.get(net, 0) / 1e9,
        }
        for name, net in restorer.pipeline.named_children()
    ]
    image, seconds = torch.rand(1, 3, 512, 512), []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        restorer(image)  # copying the result back waits for the device
        seconds.append(time.perf_counter() - start)
    total = {key: sum(row[key] for row in rows) for key in ("parameters", "GMACs at 256")}
    timing = {"ms at 512": 1000 * median(seconds[1:]), "on": f"{restorer.device}, {str(restorer.dtype)[6:]}"}
    return Analysis([*rows, {"network": "total", **total, **timing}])
