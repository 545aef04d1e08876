"""Which samples make up each iteration, and which of them fall to each rank."""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from udbm_plugin.errors import UdbmError


@dataclass(frozen=True)
class Batches:
    """Those of one phase: the iterations `start + 1` to `end`, which share a batch size and a crop."""

    size: int
    rank: int = 0
    world_size: int = 1
    crop: int = 256
    part: int = sys.maxsize
    """How many samples a GPU holds at once."""
    start: int = 0
    end: int = sys.maxsize
    samples_before: int = 0

    def __post_init__(self) -> None:
        if self.size < self.world_size:
            raise UdbmError(f"A global_batch of {self.size} is too few for {self.world_size} processes. Raise it.")

    @property
    def slots(self) -> range:
        return range(self.rank, self.size, self.world_size)

    def holding(self, samples: int) -> "Batches":
        """Itself, unless a script or a subclass has fed this rank another number of samples."""
        return self if samples == len(self.slots) else replace(self, size=samples * self.world_size)

    def counters(self, iteration: int, slots: Iterable[int] | None = None) -> list[int]:
        """The numbers of this rank's samples. They run on without a gap, so the task mix stays exact."""
        first = self.samples_before + (iteration - self.start - 1) * self.size
        return [first + slot for slot in (self.slots if slots is None else slots)]

    def pixels_after(self, iteration: int) -> int:
        return max(self.end - max(iteration, self.start), 0) * self.size * self.crop**2


def phase_at(phases: Sequence[Batches], iteration: int) -> Batches:
    return next((phase for phase in phases if iteration <= phase.end), phases[-1])
