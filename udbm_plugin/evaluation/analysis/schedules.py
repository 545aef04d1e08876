"""A schedule against t and u (Figure 2b, Appendix E), and the drift near t = 1 (Theorem 3.3)."""

from dataclasses import replace

import torch
from torch import Tensor

from udbm_plugin.bridge.schedules import Relaxed, Schedule
from udbm_plugin.evaluation.analysis import Analysis, new_figure, render

_LEVELS = (0.0, 0.5, 1.0)


def curves(schedule: Schedule, times: Tensor, level: float) -> dict[str, Tensor]:
    """α, β, the path's velocity dα/dt, and |dβ/dt| / β, which multiplies x_t in the probability flow's drift."""
    t = times.double().requires_grad_()
    alpha, _, beta = schedule(t, torch.full_like(t, level))
    velocity, growth = (torch.autograd.grad((value + 0 * t).sum(), t, retain_graph=True)[0] for value in (alpha, beta))
    values = {"alpha": alpha, "beta": beta, "velocity": velocity, "drift": growth.abs() / beta}
    return {name: value.detach() for name, value in values.items()}


def analyze_schedule(schedule: Schedule) -> Analysis:
    strict = replace(schedule if isinstance(schedule, Relaxed) else Relaxed(), relax_gain=0)
    figure, (axes,) = new_figure(1, 4)
    t = torch.linspace(0.005, 0.995, 199, dtype=torch.float64)
    titles = {"alpha": "Path α", "beta": "Noise β", "velocity": "Velocity dα/dt"}
    for level in _LEVELS:
        values = curves(schedule, t.clone(), level)
        for axis, (name, title) in zip(axes, titles.items(), strict=False):
            axis.plot(t, values[name], label=f"u = {level:g}")
            axis.set(title=title, xlabel="t")
    gap = torch.logspace(-1, -6, 100, dtype=torch.float64)
    for label, which in (("this schedule", schedule), ("strict bridge (η_relax = 0)", strict)):
        axes[3].loglog(gap, curves(which, 1 - gap, 0.5)["drift"], label=label)
    axes[3].set(title="Drift |dβ/dt| / β at u = 0.5", xlabel="1 - t")
    axes[3].invert_xaxis()
    axes[0].legend()
    axes[3].legend()
    rows = []
    for level in _LEVELS:
        for time in (0.01, 0.25, 0.5, 0.75, 0.99, 0.9999):
            at = torch.tensor(time, dtype=torch.float64)
            values = {**curves(schedule, at, level), "strict drift": curves(strict, at, level)["drift"]}
            rows.append({"u": level, "t": time, **{name: float(value) for name, value in values.items()}})
    return Analysis(rows, render(figure))
