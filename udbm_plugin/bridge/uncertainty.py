"""The three measures of Appendix G, and the likelihoods that train the two learnt ones. All work per element."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

# A deviation of one 8-bit level. Without a floor, an exact pixel makes the likelihood and its gradient unbounded.
MIN_SCALE = 2 / 255


def residual_uncertainty(residual: Tensor) -> Tensor:
    """Eq. 115, from a guess of lq - hq."""
    return residual.abs().clamp(max=2) / 2


def bounded_log_variance(raw: Tensor) -> Tensor:
    """Squash a network's output so that the variance lies between MIN_SCALE² and 1. It is then u (Eq. 114)."""
    return 2 * math.log(MIN_SCALE) * torch.sigmoid(-raw)


def gaussian_nll(error: Tensor, log_variance: Tensor) -> Tensor:
    """Eq. 113."""
    return (error**2 * torch.exp(-log_variance) + log_variance) / 2


def generalized_gaussian(raw_scale: Tensor, raw_shape: Tensor) -> tuple[Tensor, Tensor]:
    """Scale and shape from a network's outputs. The shape stays in (0.75, 2.5), around Laplace's 1 and Gauss's 2."""
    return MIN_SCALE + F.softplus(raw_scale - 2), 0.75 + 1.75 * torch.sigmoid(raw_shape)


def generalized_gaussian_nll(error: Tensor, scale: Tensor, shape: Tensor) -> Tensor:
    # The small offset keeps the gradient of a power below 1 finite at zero error.
    return (error.abs() / scale + 1e-3) ** shape - torch.log(shape / scale) + torch.lgamma(1 / shape)


def bayescap_loss(mean: Tensor, scale: Tensor, shape: Tensor, frozen: Tensor, hq: Tensor) -> Tensor:
    """The likelihood of hq, and a term that keeps the mean at the `frozen` network's result."""
    return generalized_gaussian_nll(hq - mean, scale, shape) + 10 * (mean - frozen).abs()


def generalized_gaussian_variance(scale: Tensor, shape: Tensor) -> Tensor:
    """The argument of the sigmoid in Eq. 111."""
    return scale**2 * torch.exp(torch.lgamma(3 / shape) - torch.lgamma(1 / shape))
