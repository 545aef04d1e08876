"""Where a run is, and what has happened since its last log line. Recording never waits for the device."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor

from udbm_plugin import distributed
from udbm_plugin.errors import UdbmError
from udbm_plugin.networks.spec import Stage
from udbm_plugin.training.losses import Losses


class Span(NamedTuple):
    """A stage trains iterations `start + 1` to `end`."""

    stage: Stage
    start: int
    end: int


class Progress:
    def __init__(self, tasks: list[str], max_skipped: int, device: torch.device) -> None:
        self.tasks, self.max_skipped, self.device = tasks, max_skipped, device
        self.iteration = 0
        """The last one recorded."""
        self._skipped_in_a_row = self._longest_skip = torch.zeros((), device=device)
        self._summary: dict[str, float] = {}
        self.start_stage()

    def start_stage(self) -> None:
        self._stage_steps = 0
        self.reset()

    def reset(self) -> None:
        # Each of these holds the sums of the finite losses above their counts.
        self._by_task = torch.zeros(2, len(self.tasks), device=self.device)
        self._by_name: dict[str, Tensor] = defaultdict(lambda: torch.zeros(2, device=self.device))
        self._skipped = torch.zeros((), device=self.device)
        self._steps, self._since = 0, time.perf_counter()

    def record_losses(self, losses: Losses, tasks: Tensor | None) -> None:
        """`tasks` holds the number of each sample's task."""
        total = _sums_and_counts(torch.stack(list(losses.values())).sum(0))
        if tasks is None:
            self._by_task[:, 0] += total.sum(1)
        else:
            self._by_task.index_add_(1, tasks.to(self.device, non_blocking=True), total)
        for name, loss in losses.items():
            self._by_name[name] += _sums_and_counts(loss).sum(1)

    def record_step(self, iteration: int, skipped: Tensor) -> None:
        self.iteration, self._steps, self._skipped = iteration, self._steps + 1, self._skipped + skipped
        self._stage_steps += 1
        self._skipped_in_a_row = (self._skipped_in_a_row + 1) * skipped
        self._longest_skip = torch.maximum(self._longest_skip, self._skipped_in_a_row)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leave saving and validation out of the pace."""
        spent = time.perf_counter() - self._since
        yield
        self._since = time.perf_counter() - spent

    def require_progress(self, final: bool = False) -> None:
        """Stop if too many steps in a row were skipped, or at a stage's end if all were. This waits for the device."""
        longest = int(self._longest_skip)
        if longest >= self.max_skipped or (final and int(self._skipped_in_a_row) >= self._stage_steps > 1):
            raise UdbmError(
                f"The loss or its gradient was not finite in {longest} steps in a row, before iteration "
                f"{self.iteration:,}. Those steps were skipped. Check the data, lower the learning rate or set "
                "train.precision to fp32, then go on from the last checkpoint with --auto_resume."
            )

    def summary(self) -> dict[str, float]:
        """Means over the steps since the last summary. Every rank must call this. It waits for the device."""
        if self._steps:
            self.require_progress()
            by_task = {f"loss/{task}": pair for task, pair in zip(self.tasks, self._by_task.T, strict=True)}
            mine = {
                name: pair.tolist() for name, pair in {"loss": self._by_task.sum(1), **by_task, **self._by_name}.items()
            }
            totals: dict[str, Tensor] = defaultdict(lambda: torch.zeros(2))
            for name, pair in (item for shard in distributed.gather(mine) for item in shard.items()):
                totals[name] += torch.tensor(pair)
            self._summary = {name: float(t / n) for name, (t, n) in totals.items() if n or name not in by_task}
            pace = (time.perf_counter() - self._since) / self._steps
            self._summary |= {"skipped_steps": int(self._skipped), "seconds_per_step": pace}
            self.reset()
        return self._summary


def _sums_and_counts(losses: Tensor) -> Tensor:
    finite = losses.isfinite()
    return torch.stack([torch.where(finite, losses, 0), finite.float()])
