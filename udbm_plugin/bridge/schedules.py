"""Schedules: the coefficients of x_t = α·lq + γ·hq + β·ε (Eq. 7). Time runs from hq at t = 0 to lq at t = 1."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import entry_points
from typing import Any, NamedTuple

import torch
from torch import Tensor

from udbm_plugin.errors import UdbmError, suggest
from udbm_plugin.extensions import ADVICE, load_extensions
from udbm_plugin.signatures import defaults, require_arguments

ENTRY_POINTS = "udbm_plugin.schedules"


class Coefficients(NamedTuple):
    alpha: Tensor
    gamma: Tensor
    beta: Tensor

    def state(self, lq: Tensor, hq: Tensor, noise: Tensor) -> Tensor:
        """Eq. 7."""
        return (self.alpha * lq).addcmul_(self.gamma, hq).addcmul_(self.beta, noise)


Schedule = Callable[[Tensor, Tensor], Coefficients]
"""Maps a time t and an uncertainty map u, both in [0, 1], to coefficients that broadcast against u."""


@dataclass(frozen=True)
class Relaxed:
    """UDBM's schedule. The two gains replace the factor 1 + u by a constant, for the ablations of Table 6."""

    lambda_b: float = 20.0
    pi_ot: float = 1.0
    pi_eot: float = 0.5
    bridge_gain: float | None = None
    relax_gain: float | None = None

    def __post_init__(self) -> None:
        if min(self.pi_ot, self.pi_eot) <= 0 or min(self.lambda_b, self.bridge_gain or 0, self.relax_gain or 0) < 0:
            raise UdbmError("pi_ot and pi_eot must be above 0; lambda_b and the gains must be 0 or more.")

    def __call__(self, t: Tensor, u: Tensor) -> Coefficients:
        pi = self.pi_ot + (self.pi_eot - self.pi_ot) * u  # Eq. 10c
        odds = (t.log() - (1 - t).log()).clamp(-6e4, 6e4)  # OpenVINO would multiply out π·∞, and get NaN
        alpha = torch.sigmoid(pi * odds)  # Eq. 10b: t^π / (t^π + (1 - t)^π)
        adaptive = 1 + u
        bridge = adaptive if self.bridge_gain is None else self.bridge_gain
        relax = adaptive if self.relax_gain is None else self.relax_gain
        return Coefficients(alpha, 1 - alpha, bridge * (self.lambda_b * t * (1 - t)) + relax * t**2)  # Eq. 9


@dataclass(frozen=True)
class Brownian:
    """DDBM's Brownian bridge (Eq. 52)."""

    def __call__(self, t: Tensor, u: Tensor) -> Coefficients:
        return Coefficients(t, 1 - t, (t * (1 - t)).sqrt())


@dataclass(frozen=True)
class I2SB:
    """Eq. 57 with time reversed, for a driftless process whose diffusion rate peaks linearly at t = 1/2."""

    variance: float = 0.15

    def __call__(self, t: Tensor, u: Tensor) -> Coefficients:
        spent = torch.where(t < 0.5, 2 * t**2, 1 - 2 * (1 - t) ** 2)  # the share of `variance` built up by t
        return Coefficients(spent, 1 - spent, (self.variance * spent * (1 - spent)).sqrt())


@dataclass(frozen=True)
class ResShift:
    """Eq. 61, with η = t^power and σ = κ·√η."""

    kappa: float = 2.0
    power: float = 2.0

    def __call__(self, t: Tensor, u: Tensor) -> Coefficients:
        eta = t**self.power
        return Coefficients(eta, 1 - eta, self.kappa * eta.sqrt())


def _running_sum(terms: Tensor, t: Tensor) -> Tensor:
    """The sum of the first t·len(terms) terms, linear between whole steps."""
    steps = torch.arange(len(terms), dtype=t.dtype, device=t.device)
    return ((t[..., None] * len(terms) - steps).clamp(0, 1) * terms).sum(-1)


def _line(start: float, end: float, t: Tensor) -> Tensor:
    return torch.linspace(start, end, 1000, dtype=t.dtype, device=t.device)


@dataclass(frozen=True)
class RDDM:
    """Eq. 64, on DDPM's 1000 linear steps."""

    def __call__(self, t: Tensor, u: Tensor) -> Coefficients:
        p = _running_sum(torch.log1p(-_line(1e-4, 0.02, t)), t).exp()
        return Coefficients(1 - p.sqrt(), p.sqrt(), (1 - p).sqrt())


@dataclass(frozen=True)
class DiffUIR:
    """Eq. 67: RDDM, less a growing share of lq."""

    def __call__(self, t: Tensor, u: Tensor) -> Coefficients:
        base = RDDM()(t, u)
        return base._replace(alpha=base.alpha - _running_sum(_line(1e-6, 1.8e-3, t), t))


SCHEDULES: dict[str, Callable[..., Schedule]] = {
    "relaxed": Relaxed,
    "ddbm": Brownian,
    "i2sb": I2SB,
    "resshift": ResShift,
    "rddm": RDDM,
    "diffuir": DiffUIR,
}


def register_schedule(factory: Callable[..., Schedule]) -> Callable[..., Schedule]:
    """A decorator that offers a function or class as `bridge.schedule.type`. Its arguments are the settings."""
    if SCHEDULES.setdefault(factory.__name__, factory) is not factory:
        raise UdbmError(f"A schedule named '{factory.__name__}' exists already. Rename yours.")
    return factory


def find_schedule(name: str) -> Callable[..., Schedule] | None:
    load_extensions()
    if name in SCHEDULES:
        return SCHEDULES[name]
    return next((entry.load() for entry in entry_points(group=ENTRY_POINTS, name=name)), None)


def _factory(name: str) -> Callable[..., Schedule]:
    if (factory := find_schedule(name)) is None:
        choices = suggest(name, [*SCHEDULES, *entry_points(group=ENTRY_POINTS).names])
        raise UdbmError(f"No schedule is named '{name}'. {choices} {ADVICE}")
    return factory


def schedule_settings(options: dict[str, Any]) -> dict[str, Any]:
    """`options` with every default filled in."""
    factory = _factory(options.get("type", "relaxed"))
    given = {key: value for key, value in options.items() if key != "type"}
    require_arguments(factory, given)
    usual = defaults(factory)
    for key, value in given.items():
        if factory.__module__ == __name__ and not isinstance(value, int | float | type(usual[key])):
            raise UdbmError(f"The schedule's '{key}' must be a number, not {value!r}.")
    return {"type": "relaxed", **usual, **options}


def build_schedule(options: dict[str, Any]) -> Schedule:
    """The schedule that `options["type"]` names, with the other entries as its settings."""
    settings = schedule_settings(options)
    return _factory(settings.pop("type"))(**settings)


def time_input(t: Tensor) -> Tensor:
    """τ(t), the denoiser's time input under every schedule: 0 at t = 1 and 1000 at t = 0."""
    return 1000 * Relaxed()(t, torch.full_like(t, 0.5)).gamma
