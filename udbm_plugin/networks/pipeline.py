"""A whole model: its networks and how they combine, shared by training, inference and export."""

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from udbm_plugin.archs import ARCHS, UDBMArch, UncertaintyArch
from udbm_plugin.bridge import build_schedule, sample, time_input
from udbm_plugin.bridge import uncertainty as measures
from udbm_plugin.bridge.schedules import find_schedule, schedule_settings
from udbm_plugin.errors import UdbmError
from udbm_plugin.networks.building import Run, build_network, derives_from, is_ours, network_settings
from udbm_plugin.networks.limits import build_within
from udbm_plugin.networks.spec import ModelSpec, Stage
from udbm_plugin.registries import lookup, registered

_NETWORKS = ("network", "estimator", "cap", "denoiser")


def to_signed(image: Tensor) -> Tensor:
    """[0, 1] → [-1, 1], the range inside the bridge."""
    return (2 * image).sub_(1)


def to_unit(image: Tensor) -> Tensor:
    return (image + 1).div_(2)


class Estimate(NamedTuple):
    residual: Tensor
    """The guess of lq - hq."""
    log_variance: Tensor | None


class Cap(NamedTuple):
    """BayesCap's distribution of hq (Eq. 110)."""

    mean: Tensor
    scale: Tensor
    shape: Tensor


class Pipeline(nn.Module):
    """A bridge (`estimator`, perhaps `cap`, `denoiser`) or a plain restorer (`network`). Images are in [-1, 1].

    Methods call a network as `run(network, x, time)`, so that the caller chooses the precision and the engine.
    """

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        spec = replace(spec, modules=_modules_of(spec))
        if spec.network_u is None:
            self.spec = replace(spec, network_g=network_settings(spec.network_g), stage="network")
            self.network = build_network(spec.network_g, 3)
            return
        network_g, network_u = dict(spec.network_g), dict(spec.network_u)
        inputs = 9 if spec.feed_uncertainty else 6
        outputs = 6 if spec.uncertainty == "heteroscedastic" else 3
        if inputs != 6 and derives_from(network_g["type"], UDBMArch):
            network_g["in_channels"] = inputs
        if outputs != 3:
            if not derives_from(network_u["type"], UncertaintyArch):
                raise UdbmError(
                    f"Heteroscedastic regression needs a variance head, which {network_u['type']} lacks. "
                    "Use UncertaintyArch as network_u, or the bayescap uncertainty."
                )
            network_u["out_channels"] = outputs
        self.spec = replace(
            spec,
            network_g=network_settings(network_g),
            network_u=network_settings(network_u),
            schedule=schedule_settings(spec.schedule),
        )
        self.schedule = build_schedule(spec.schedule)
        self.estimator = build_network(network_u, 3, outputs)
        self.denoiser = build_network(network_g, inputs)
        if spec.uncertainty == "bayescap":
            cap = {"type": "UncertaintyArch", "width": 16, "depth": 1, "out_channels": 9, "zero_init": True}
            self.cap = build_network(cap, 3, 9)

    @property
    def stored(self) -> nn.Module:
        """The module whose state dict a checkpoint holds. A plain restorer keeps its arch's own keys."""
        return self.network if self.spec.network_u is None else self

    @property
    def is_ours(self) -> bool:
        return all(map(is_ours, self.children()))

    def with_network(self, old: nn.Module, new: nn.Module) -> "Pipeline":
        """A pipeline that shares every network but one."""
        other = copy.copy(self)
        other._modules = {name: new if network is old else network for name, network in self.named_children()}
        return other

    def parameter_counts(self) -> dict[str, int]:
        return {name: sum(p.numel() for p in network.parameters()) for name, network in self.named_children()}

    def trained_in(self, stage: Stage) -> nn.Module:
        return self.get_submodule("denoiser" if stage == "bridge" else stage)

    def estimate(self, run: Run, lq: Tensor) -> Estimate:
        network = self.network if self.spec.network_u is None else self.estimator
        if not isinstance(network, UncertaintyArch):  # an ordinary restorer of [0, 1] images
            return Estimate(lq - to_signed(run(network, to_unit(lq), None)), None)
        output = run(network, lq, None)
        return Estimate(output[:, :3], measures.bounded_log_variance(output[:, 3:]) if output.shape[1] > 3 else None)

    def calibrate(self, run: Run, restored: Tensor) -> Cap:
        shift, scale, shape = run(self.cap, restored, None).chunk(3, dim=1)
        return Cap(restored - shift, *measures.generalized_gaussian(scale, shape))

    def measure(self, run: Run, lq: Tensor, estimate: Estimate) -> Tensor:
        """The uncertainty map u, in [0, 1]."""
        if estimate.log_variance is not None:
            return estimate.log_variance.exp()
        if self.spec.uncertainty == "bayescap":
            cap = self.calibrate(run, lq - estimate.residual)
            return measures.generalized_gaussian_variance(cap.scale, cap.shape).sigmoid()
        return measures.residual_uncertainty(estimate.residual)

    def uncertainty(self, run: Run, lq: Tensor) -> Tensor:
        return self.measure(run, lq, self.estimate(run, lq))

    def predict(self, run: Run, x: Tensor, lq: Tensor, u: Tensor, t: Tensor) -> Tensor:
        """The estimate of hq from the state x at the times t, one per image."""
        inputs = torch.cat([x, lq, u] if self.spec.feed_uncertainty else [x, lq], dim=1)
        return lq - run(self.denoiser, inputs, time_input(t))

    def passes(self, steps: int) -> int:
        """How many times `restore` runs a network."""
        return 1 + (self.spec.uncertainty == "bayescap") + (steps if self.spec.stage == "bridge" else 0)

    def restore(
        self,
        run: Run,
        lq: Tensor,
        draw: Callable[[], Tensor],
        steps: int = 1,
        eta: float = 0.0,
        adjust: Callable[[Tensor], Tensor] | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The restored image and its uncertainty map, which `adjust` may alter first.

        Until the bridge is trained, the estimator restores alone.
        """
        if self.spec.stage != "bridge":
            estimate = self.estimate(run, lq)
            return (lq - estimate.residual).clamp(-1, 1), self.measure(run, lq, estimate)
        u = self.uncertainty(run, lq)
        if adjust is not None:
            u = adjust(u).clamp(0, 1)

        def predict(x: Tensor, t: float) -> Tensor:
            # The time stays on the CPU, where the engine can read it without waiting for the device.
            return self.predict(run, x, lq, u, torch.full((lq.shape[0],), t, device="cpu"))

        return sample(predict, self.schedule, lq, u, draw, steps, eta), u


def build_pipeline(spec: ModelSpec, file_bytes: int | None = None) -> Pipeline:
    """With random weights. A `spec` from a file cannot ask for more weights than that has bytes."""
    _require_modules(spec)
    kind = registered("model", spec.pipeline).Pipeline if spec.pipeline else Pipeline
    pipeline = build_within(file_bytes, lambda: kind(spec))
    if stray := [key for key in pipeline.state_dict() if key.split(".")[0] not in _NETWORKS]:
        raise UdbmError(f"No stage would train {stray[0]}, which {spec.pipeline}'s Pipeline adds. Add it in an arch.")
    return pipeline


def _modules_of(spec: ModelSpec) -> dict[str, str]:
    """The module of each name in `spec` that is registered and is not ours."""
    return {
        name: found.__module__
        for name, found in _named_code(spec).items()
        if found is not None and found is not ARCHS.get(name) and found.__module__ != find_schedule.__module__
    }


def _named_code(spec: ModelSpec) -> dict[str, object]:
    found = {net["type"]: lookup("arch", net["type"], ARCHS) for net in (spec.network_g, spec.network_u) if net}
    if "type" in spec.schedule:
        found[spec.schedule["type"]] = find_schedule(spec.schedule["type"])
    return found | ({spec.pipeline: lookup("model", spec.pipeline)} if spec.pipeline else {})


def _require_modules(spec: ModelSpec) -> None:
    """A name of ours does not stand in for the user's own class of that name."""
    missing = (spec.modules.keys() & _named_code(spec).keys()) - _modules_of(spec).keys()
    if missing:
        needs = " and ".join(f"{name} from the module {spec.modules[name]}" for name in sorted(missing))
        raise UdbmError(f"This checkpoint needs {needs}. Name each module, or its file, in UDBM_IMPORTS.")
