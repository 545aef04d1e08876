"""Finding out on the user's own device whether another way of running is right, and faster."""

import logging
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from statistics import median
from typing import Literal

import torch

Choice = bool | Literal["auto"]
_LEAST_GAIN = 1.05


@dataclass(frozen=True)
class Trial:
    off: float = 0
    """Seconds, as are `on` and `preparing`."""
    on: float = 0
    preparing: float = 0
    gap: float = 0
    """How far the results differ, as a share of their size."""
    failure: str | None = None

    def wins(self, choice: Choice) -> bool:
        return self.failure is None and (choice is True or self.off > _LEAST_GAIN * self.on)


class Switch:
    """A way of running that is prepared in a trial, and then can be on or off."""

    name: str
    """For the log, as are `plain` and `preparation`."""
    plain: str
    preparation: str
    on = preparing = False

    def explain(self, cause: str) -> str:
        return f"{cause}."

    @contextmanager
    def switched(self, on: bool, preparing: bool = False) -> Iterator[None]:
        before = self.on
        self.on, self.preparing = on, preparing
        try:
            yield
        finally:
            self.on, self.preparing = before, False

    def trial[T](
        self, work: Callable[[], T], gap: Callable[[T, T], float], limit: float, device: torch.device
    ) -> Trial:
        """Do `work` both ways. The `gap` between the plain result and the other must be within `limit`."""
        with self.switched(False):
            expected = work()
        try:
            # torch's builder misses CUDA even when compiling for a CPU.
            with quietly("torch.utils.cpp_extension"), self.switched(True, preparing=True):
                preparing = seconds(work, device)
            with self.switched(True):
                found = gap(expected, work())
            if not found <= limit:
                return Trial(failure=f"running {self.name} differs by {found:.1e}, and the limit is {limit:.1e}.")
            del expected
            times: dict[bool, list[float]] = {False: [], True: []}
            for _ in range(3):  # in turns, so that a busy machine slows both
                for on, taken in times.items():
                    with self.switched(on):
                        taken.append(seconds(work, device))
        except Exception as error:  # the compilers' errors share no base
            cause = str(getattr(error, "inner_exception", error)).strip().partition("\n")[0].rstrip(".")
            return Trial(failure=self.explain(cause))
        return Trial(median(times[False]), median(times[True]), preparing, found)

    def report(self, trial: Trial, used: bool) -> str:
        if trial.failure is not None:
            return f"Running {self.plain}, because {trial.failure}"
        return (
            f"Running {self.name if used else self.plain}: it takes {trial.on:.3g} s {self.name} and {trial.off:.3g} s "
            f"{self.plain}. It differs by {trial.gap:.0e}, and took {trial.preparing:.0f} s to {self.preparation}."
        )


@contextmanager
def quietly(*loggers: str) -> Iterator[None]:
    """A compiler's advice is not for our users."""
    with warnings.catch_warnings(), ExitStack() as stack:
        warnings.simplefilter("ignore")
        for logger in map(logging.getLogger, loggers):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        yield


def seconds(work: Callable[[], object], device: torch.device) -> float:
    def now() -> float:
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        return time.perf_counter()

    start = now()
    work()
    return now() - start
