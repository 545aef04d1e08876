"""Running networks through torch.compile, and finding out on the user's own device whether that is right and faster.

Our archs are compiled block by block, so that a level's equal blocks share one compilation. Other archs are compiled
whole. Only a trial compiles: afterwards, a shape or a layer that it has not checked runs eagerly.
"""

import logging
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from statistics import median
from types import MethodType
from typing import Any, Literal, TypeVar

import torch
from torch import Tensor, nn

from udbm_plugin.archs.layers import Recomputable, wrapping_blocks

T = TypeVar("T")
Choice = bool | Literal["auto"]
WORTH_SECONDS = 600
"""Compiling takes a minute or two and saves a fifth or more, so less eager work than this cannot repay it."""
_LEAST_GAIN = 1.05
_SETTINGS = {
    "recompile_limit": 256,  # one for each width, shape and network
    "optimize_ddp": False,  # it would cut a block at DDP's buckets
    "skip_nnmodule_hook_guards": False,  # a hook that is added later must run
    "suppress_errors": False,
}


@dataclass(frozen=True)
class Trial:
    eager: float = 0
    """Seconds, as are `fused` and `compiling`."""
    fused: float = 0
    compiling: float = 0
    gap: float = 0
    """How far the results differ, as a share of their size."""
    failure: str | None = None

    def wins(self, choice: Choice) -> bool:
        return self.failure is None and (choice is True or self.eager > _LEAST_GAIN * self.fused)

    def report(self, used: bool) -> str:
        if self.failure is not None:
            return f"Running eagerly, because {self.failure}"
        return (
            f"Running {'compiled' if used else 'eagerly'}: compiled code takes {self.fused:.3g} s where eager takes "
            f"{self.eager:.3g} s. It differs by {self.gap:.0e}, and took {self.compiling:.0f} s to compile."
        )


class Fusion:
    def __init__(self) -> None:
        self.on = self._compiling = False
        self._compiled: dict[object, Callable[..., Tensor]] = {}

    def _version(self, function: Callable[..., Tensor], whole: bool = False) -> Callable[..., Tensor]:
        if not self._compiling:
            return self._compiled.get(function, function)
        self._compiled[function] = torch._dynamo.run(function)
        fresh = torch.compile(function, fullgraph=not whole, dynamic=False, options={"fallback_random": True})

        def with_settings(*inputs: Any) -> Tensor:
            """They hold for one thread, and a GPU recomputes blocks on another."""
            # Our backward pass is outside autocast, which torch would not assume.
            with torch._dynamo.config.patch(_SETTINGS), torch._functorch.config.patch(backward_pass_autocast="off"):
                return fresh(*inputs)

        return with_settings

    def _block(self, body: Callable[..., Tensor]) -> Callable[..., Tensor]:
        return partial(self._version(body.__func__), body.__self__) if isinstance(body, MethodType) else body

    def stand_in(self, network: nn.Module) -> Callable[..., Tensor]:
        """What to call in place of `network`."""
        if not self.on:
            return network
        if not any(isinstance(layer, Recomputable) for layer in network.modules()):
            return partial(self._version(_whole, whole=True), network)

        def by_block(*inputs: Tensor) -> Tensor:
            with wrapping_blocks(self._block):
                return network(*inputs)

        return by_block

    @contextmanager
    def switched(self, on: bool, compiling: bool = False) -> Iterator[None]:
        before = self.on
        self.on, self._compiling = on, compiling
        try:
            yield
        finally:
            self.on, self._compiling = before, False

    def trial(self, work: Callable[[], T], gap: Callable[[T, T], float], limit: float, device: torch.device) -> Trial:
        """Do `work` both ways. The `gap` between the eager result and the compiled one must be within `limit`."""
        with self.switched(False):
            expected = work()
        try:
            # The builder misses CUDA even when compiling for a CPU.
            with quietly("torch.utils.cpp_extension"), self.switched(True, compiling=True):
                compiling = seconds(work, device)
            with self.switched(True):
                found = gap(expected, work())
            if not found <= limit:
                return Trial(failure=f"compiled code differs from it by {found:.1e}, and the limit is {limit:.1e}.")
            del expected
            times: dict[bool, list[float]] = {False: [], True: []}
            for _ in range(3):  # in turns, so that a busy machine slows both
                for on, taken in times.items():
                    with self.switched(on):
                        taken.append(seconds(work, device))
        except Exception as error:  # the compilers' errors share no base
            cause = str(getattr(error, "inner_exception", error)).strip().partition("\n")[0].rstrip(".")
            needs = " It needs a C or C++ compiler, and Python's headers." * ("compile" in cause.lower())
            return Trial(failure=f"torch.compile failed: {cause}.{needs}")
        return Trial(median(times[False]), median(times[True]), compiling, found)


@contextmanager
def quietly(*loggers: str) -> Iterator[None]:
    """A compiler's advice is not for our users."""
    with warnings.catch_warnings(), ExitStack() as stack:
        warnings.simplefilter("ignore")
        for logger in map(logging.getLogger, loggers):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        yield


def _whole(network: nn.Module, *inputs: Tensor) -> Tensor:
    return network(*inputs)


def seconds(work: Callable[[], object], device: torch.device) -> float:
    def now() -> float:
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        return time.perf_counter()

    start = now()
    work()
    return now() - start
