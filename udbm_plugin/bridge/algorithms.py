"""The paper's two algorithms: training (1) and sampling (2). Images and u are N×3×H×W."""

from collections.abc import Callable

import torch
from torch import Tensor

from udbm_plugin.bridge.schedules import Schedule
from udbm_plugin.errors import UdbmError


def training_estimate(
    predict: Callable[[Tensor, Tensor], Tensor],
    schedule: Schedule,
    lq: Tensor,
    hq: Tensor,
    u: Tensor,
    t: Tensor,
    noise: Tensor,
) -> Tensor:
    """Algorithm 1, up to its loss: the estimate of hq from the state at the times `t`, one per image.

    The paper's loss is then `(estimate - hq).abs().mean()`.
    """
    coefficients = schedule(t.view(-1, 1, 1, 1), u)  # Eq. 9 and 10
    x = coefficients.state(lq, hq, noise)  # Eq. 7
    return predict(x, t)


def require_sampling(steps: int, eta: float) -> None:
    if not (isinstance(steps, int) and 1 <= steps <= 1000 and 0 <= eta <= 1):
        raise UdbmError(f"steps must be a whole number from 1 to 1000 and eta must lie in [0, 1], not {steps}, {eta}.")


def sample(
    predict: Callable[[Tensor, float], Tensor],
    schedule: Schedule,
    lq: Tensor,
    u: Tensor,
    draw: Callable[[], Tensor],
    steps: int = 1,
    eta: float = 0.0,
) -> Tensor:
    """Algorithm 2: walk from t = 1 to t = 0 and return the last estimate of hq, in [-1, 1].

    `predict(x_t, t)` estimates hq. `draw()` gives fresh standard normal noise shaped like `lq`.
    `eta` is 0 for DDIM and 1 for DDPM.
    """
    require_sampling(steps, eta)
    now = schedule(lq.new_ones(()), u)
    x = (now.alpha * lq).addcmul_(now.beta, draw())
    for step in range(steps, 1, -1):
        hq = predict(x, step / steps).clamp(-1, 1)
        then = schedule(lq.new_full((), (step - 1) / steps), u)
        noisy = now.beta > 0
        beta = torch.where(noisy, now.beta, 1)
        noise = (x - now.alpha * lq - now.gamma * hq) / beta
        if not noisy.all():  # a strict bridge's state at t = 1 holds no noise to recover
            noise = torch.where(noisy, noise, draw())
        if eta > 0:
            # (σ / β_s)². β is not monotonic, and where it grows the paper's variance is negative.
            renewed = eta**2 * (1 - (then.beta / beta) ** 2).clamp(min=0)
            noise = (1 - renewed).sqrt() * noise + renewed.sqrt() * draw()
        x, now = then.state(lq, hq, noise), then
    del now  # three full-size maps that the network's peak memory can do without
    return predict(x, 1 / steps).clamp(-1, 1)
