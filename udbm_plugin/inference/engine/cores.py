"""Using no more threads than there are cores to be had.

torch splits every operation over its threads and waits for the slowest, hundreds of times an image. A thread that must
share its core with another program therefore stalls them all, and the engine is faster without it. The engine's results
do not depend on the number of threads.
"""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import psutil
import torch

_WINDOW = 0.1  # seconds; the system counts in hundredths


def _seconds_to_be_had() -> float:
    """The processor time that this process has used, and that its cores have left idle."""
    cores = psutil.cpu_times(percpu=True)
    ours = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(len(cores))
    # A container may list fewer cores than there are, under other numbers.
    counted = [cores[number] for number in ours] if max(ours) < len(cores) else cores
    return time.process_time() + sum(core.idle + getattr(core, "iowait", 0) for core in counted)


def _set_threads(count: int, default: int) -> None:
    """For this thread alone. torch also takes the number as its default for new threads, so another one resets that."""
    torch.set_num_threads(count)
    if count != default:
        other = threading.Thread(target=torch.set_num_threads, args=[default])
        other.start()
        other.join()


class _Cores(threading.local):
    wanted: int | None = None
    """The caller's number of threads, while we may change it."""
    free: int | None = None
    seconds = to_be_had = 0.0
    """Sums over the present window, without the pauses between images."""
    mark = (0.0, 0.0)

    @contextmanager
    def sharing(self, device: torch.device) -> Iterator[None]:
        """Inside this, `adapt` may lower the number of threads. Only OpenMP can change it at will."""
        wanted = torch.get_num_threads()
        if self.wanted or device.type != "cpu" or wanted == 1 or not torch.backends.openmp.is_available():
            yield
            return
        self.wanted, self.mark = wanted, (time.monotonic(), _seconds_to_be_had())
        try:
            self.adapt()
            yield
        finally:
            self.wanted = None
            self._count()
            if torch.get_num_threads() != wanted:
                _set_threads(wanted, wanted)

    def _count(self) -> None:
        before, self.mark = self.mark, (time.monotonic(), _seconds_to_be_had())
        self.seconds += self.mark[0] - before[0]
        self.to_be_had += self.mark[1] - before[1]

    def adapt(self) -> None:
        if self.wanted is None:
            return
        if self.seconds + time.monotonic() - self.mark[0] > _WINDOW:
            self._count()
            self.free = max(1, round(self.to_be_had / self.seconds)) if self.to_be_had > 0 else None
            self.seconds = self.to_be_had = 0
        if (count := min(self.wanted, self.free or self.wanted)) != torch.get_num_threads():
            _set_threads(count, self.wanted)


CORES = _Cores()
