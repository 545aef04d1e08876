"""Refusing a network of any arch that is absurdly large, before it takes the memory or the time."""

import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from udbm_plugin.errors import UdbmError

MAX_WEIGHTS = 2_000_000_000  # UDBM-L has 55 million
MAX_TENSORS = 20_000  # and 1,200
_ON_TRUST = 10_000_000


def build_within[T](file_bytes: int | None, build: Callable[[], T]) -> T:
    """Count the weights as `build` makes them. Unless a file vouches for them, most get no memory until the end."""
    most, trusted = (MAX_WEIGHTS, _ON_TRUST) if file_bytes is None else (min(file_bytes, MAX_WEIGHTS),) * 2
    weights = tensors = 0
    thread, random_state = threading.get_ident(), torch.get_rng_state()

    def count(module: nn.Module, name: str, weight: nn.Parameter) -> Any:
        nonlocal weights, tensors
        if threading.get_ident() != thread:
            return None
        weights, tensors = weights + weight.numel(), tensors + 1
        if weights > most or tensors > MAX_TENSORS:
            limit = f"{MAX_TENSORS:,} tensors" if tensors > MAX_TENSORS else f"{most:,} weights"
            cause = "more than its file holds" if weights > most and most < MAX_WEIGHTS else "the limit"
            raise UdbmError(f"The model has over {limit}, which is {cause}")
        return nn.Parameter(weight.to("meta"), weight.requires_grad) if weights > trusted else None

    try:
        with nn.modules.module.register_module_parameter_registration_hook(count):
            built = build()
    except Exception:
        if not trusted < weights <= most or tensors > MAX_TENSORS:
            raise
        # Otherwise the weights without memory may be the cause, and the real attempt will tell.
    if weights > trusted:
        torch.set_rng_state(random_state)
        built = build()
    return built
