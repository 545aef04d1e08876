import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from reference import coefficients

from udbm_plugin import UdbmError
from udbm_plugin.bridge import build_schedule, sample, time_input
from udbm_plugin.bridge import uncertainty as measures
from udbm_plugin.bridge.schedules import SCHEDULES

ABLATIONS = [{"pi_eot": 1}, {"pi_ot": 0.5}, {"bridge_gain": 1.5}, {"relax_gain": 0}, {"relax_gain": 1.5}]
every_schedule = pytest.mark.parametrize("options", [{"type": name} for name in SCHEDULES] + ABLATIONS, ids=str)
unit = st.floats(0, 1)


def double(value):
    return torch.tensor(value, dtype=torch.float64)


@given(t=unit, u=unit)
def test_the_relaxed_schedule_is_the_papers(t, u):
    torch.testing.assert_close(tuple(build_schedule({})(double(t), double(u))), coefficients(double(t), double(u)))


def i2sb(t):
    """Eq. 55 and 57 for a driftless process, from the integral of its diffusion rate. Its time runs from lq."""
    s = (np.arange(200_000) + 0.5) / 200_000
    rate = 0.15 * 4 * np.minimum(s, 1 - s) / len(s)
    before, after = rate[s < 1 - t].sum(), rate[s >= 1 - t].sum()
    return after / (before + after), before / (before + after), np.sqrt(before * after / (before + after))


def rddm(t):
    """Eq. 64."""
    product = np.prod(1 - np.linspace(1e-4, 0.02, 1000)[: round(1000 * t)])
    return 1 - np.sqrt(product), np.sqrt(product), np.sqrt(1 - product)


def diffuir(t):
    """Eq. 67."""
    alpha, _, beta = rddm(t)
    return alpha - np.linspace(1e-6, 1.8e-3, 1000)[: round(1000 * t)].sum(), 1 - alpha, beta


EQUATIONS = {
    "ddbm": lambda t: (t, 1 - t, np.sqrt(t * (1 - t))),  # Eq. 52
    "i2sb": i2sb,
    "resshift": lambda t: (t**2, 1 - t**2, 2 * t),  # Eq. 61, with η = t² and σ = 2·√η
    "rddm": rddm,
    "diffuir": diffuir,
}


@pytest.mark.parametrize("name", list(SCHEDULES)[1:])
@given(step=st.integers(0, 1000), u=unit)
def test_the_other_schedules_are_the_papers(name, step, u):
    found = build_schedule({"type": name})(double(step / 1000), double(u))
    assert list(map(float, found)) == pytest.approx(EQUATIONS[name](step / 1000), abs=1e-7)


def test_the_time_input_runs_from_1000_to_0():
    assert time_input(double([0, 0.5, 1])).tolist() == [1000, 500, 0]


@every_schedule
@given(u=unit)
def test_a_schedule_runs_from_hq_to_a_state_without_it(options, u):
    t = torch.linspace(0, 1, 41, dtype=torch.float64)
    alpha, gamma, beta = build_schedule(options)(t, torch.full_like(t, u))
    assert (alpha[0], gamma[0], beta[0]) == (0, 1, 0)
    assert gamma[-1] < 0.007 and (gamma.diff() <= 0).all() and (beta >= 0).all()
    assert float(alpha[-1] + gamma[-1]) == pytest.approx(0.0995 if options.get("type") == "diffuir" else 1)


@every_schedule
@given(steps=st.integers(1, 9), eta=unit, level=unit)
def test_a_perfect_denoiser_keeps_every_state_on_equation_7(options, steps, eta, level):
    schedule, generator = build_schedule(options), torch.Generator().manual_seed(0)
    lq, hq, u = (torch.full((20_000,), value, dtype=torch.float64) for value in (0.6, -0.5, level))
    unseen = float(schedule(double(1), double(level)).gamma)  # RDDM's start lacks a share of 0.006 of hq
    times = []

    def predict(x, t):
        alpha, gamma, beta = map(float, schedule(double(t), double(level)))
        assert float(x.mean()) == pytest.approx(0.6 * alpha - 0.5 * gamma, abs=0.03 * beta + unseen + 1e-9)
        assert float(x.std()) == pytest.approx(beta, rel=0.03, abs=1e-9)
        times.append(t)
        return hq

    result = sample(predict, schedule, lq, u, lambda: torch.randn(lq.shape, generator=generator).double(), steps, eta)
    assert torch.equal(result, hq)
    assert times == [step / steps for step in range(steps, 0, -1)]


def test_eta_renews_the_share_of_noise_that_algorithm_2_says():
    schedule, zero, states = build_schedule({}), torch.zeros(50_000), {}
    torch.manual_seed(0)
    sample(lambda x, t: 0 * states.setdefault(t, x), schedule, zero, zero, lambda: torch.randn(len(zero)), 4, 0.8)
    ratio = float(schedule(double(0.25), double(0)).beta / schedule(double(0.5), double(0)).beta)
    kept = float(torch.corrcoef(torch.stack([states[0.5], states[0.25]]))[0, 1])
    assert kept == pytest.approx((1 - 0.8**2 * (1 - ratio**2)) ** 0.5, abs=0.01)
    # While β grows, the variance is clamped and nothing is renewed.
    assert float(torch.corrcoef(torch.stack([states[1.0], states[0.75]]).double())[0, 1]) == pytest.approx(1)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"type": "relaxd"}, "mean 'relaxed'"), ({"lamda_b": 1}, "mean 'lambda_b'"), ({"pi_eot": 0}, "above 0")],
)
def test_a_bad_schedule_is_explained(options, message):
    with pytest.raises(UdbmError, match=message):
        build_schedule(options)


def test_another_package_adds_a_schedule_through_an_entry_point(tmp_path, monkeypatch):
    (tmp_path / "my_bridge.py").write_text("def linear(noise=1.0):\n    return lambda t, u: (t, 1 - t, noise * t)\n")
    (info := tmp_path / "my_bridge-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: my_bridge\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[udbm_plugin.schedules]\nlinear = my_bridge:linear\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert build_schedule({"type": "linear", "noise": 3})(0.5, 0) == (0.5, 0.5, 1.5)
    del sys.modules["my_bridge"]


@given(raw=st.floats(-1e4, 1e4), other=st.floats(-1e4, 1e4), error=st.floats(-2, 2))
def test_the_likelihoods_and_their_gradients_stay_finite(raw, other, error):
    values = torch.tensor([raw, other, error], requires_grad=True)
    log_variance, (scale, shape) = measures.bounded_log_variance(values[0]), measures.generalized_gaussian(*values[:2])
    loss = measures.gaussian_nll(values[2], log_variance) + measures.generalized_gaussian_nll(values[2], scale, shape)
    loss.backward()
    assert loss.isfinite() and values.grad.isfinite().all()
    assert 0 < log_variance.exp() <= 1 and 0 <= measures.residual_uncertainty(values[0]) <= 1


def test_the_generalized_gaussian_holds_gauss_and_laplace():
    assert measures.generalized_gaussian_variance(double(3), double([2, 1])).tolist() == pytest.approx([4.5, 18])


def test_the_relaxed_schedule_multiplies_by_nothing_infinite(monkeypatch):
    """Other runtimes rearrange the exported graph's products."""
    seen, schedule = [], build_schedule({"type": "relaxed"})
    monkeypatch.setattr(torch, "sigmoid", lambda x: seen.append(x) or x.sigmoid())
    assert schedule(torch.tensor([0.0, 1.0]), torch.tensor([1.0, 1.0])).alpha.tolist() == [0, 1]
    assert seen[0].isfinite().all()
