"""Training samples as pure functions of (seed, counter), which makes a run resumable on any number of workers."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from udbm_plugin.data.crops import Cropper
from udbm_plugin.data.degradations import parse_kinds
from udbm_plugin.data.degradations.drawing import log_uniform
from udbm_plugin.data.depth import RangeError
from udbm_plugin.data.grading import graded
from udbm_plugin.data.randomness import rng_for
from udbm_plugin.data.sources import Source
from udbm_plugin.errors import UdbmError

MAX_BAD_IN_A_ROW = 20


class Passes:
    """Visits each of `size` items once per pass, in a new order each time."""

    def __init__(self, size: int, *purpose: int | str) -> None:
        self.size, self.purpose = size, purpose
        self._number, self._order = -1, np.empty(0, np.int32)

    def __getitem__(self, position: int) -> int:
        number, offset = divmod(position, self.size)
        if number != self._number:
            self._number, self._order = number, rng_for(*self.purpose, number).permutation(self.size).astype(np.int32)
        return int(self._order[offset])


class Cycle:
    """Interleaves tasks evenly, so that any `period` consecutive samples hold them in their exact ratio."""

    def __init__(self, ratios: Sequence[int]) -> None:
        self.counts = [ratio // math.gcd(*ratios) for ratio in ratios]
        turns = ((turn, task, count) for task, count in enumerate(self.counts) for turn in range(count))
        self._slots = [(task, turn) for _, task, turn in sorted(((k + 0.5) / n, task, k) for k, task, n in turns)]
        self.period = len(self._slots)

    def __getitem__(self, counter: int) -> tuple[int, int]:
        """A sample's task, and how many samples of that task came before it."""
        rounds, slot = divmod(counter, self.period)
        task, turn = self._slots[slot]
        return task, rounds * self.counts[task] + turn


@dataclass(frozen=True)
class Task:
    name: str
    source: Source
    ratio: int
    whole_image: bool = False
    """Degrade and equalise before the crop, not after it."""
    zoom: tuple[float, float] | None = None
    regrade: float = 0


class Sample(NamedTuple):
    lq: np.ndarray
    gt: np.ndarray
    task: int
    row: int
    """The pair's index in its task's source."""


class TaskMix:
    def __init__(self, tasks: Sequence[Task], crop: Cropper, seed: int, cache_bytes: int = 0) -> None:
        self.tasks, self.crop, self.seed = tasks, crop, seed
        self._cache: dict[object, tuple[np.ndarray, np.ndarray]] = {}
        self._room = cache_bytes
        self.cycle = Cycle([task.ratio for task in tasks])
        self._passes = [Passes(len(task.source), seed, "order", task.name) for task in tasks]
        self._reported: set[tuple[int, int]] = set()

    def __getitem__(self, counter: int) -> Sample:
        number, position = self.cycle[counter]
        task, rng = self.tasks[number], rng_for(self.seed, "sample", counter)
        source, row = task.source, self._passes[number][position]
        for attempt in range(1, MAX_BAD_IN_A_ROW + 1):
            try:
                lq, gt = self._read(number, row)
                break
            except RangeError:
                raise
            except UdbmError as error:
                if attempt == MAX_BAD_IN_A_ROW:
                    raise UdbmError(
                        f"{attempt} pairs in a row of the task '{task.name}' are unusable. {error}"
                    ) from error
                if (number, row) not in self._reported:
                    self._reported.add((number, row))
                    logging.getLogger("basicsr").error("Training on another pair instead. %s", error)
                row = (row + int(rng.integers(1, max(len(source), 2)))) % len(source)
        damage = source.draw_damage(rng)
        whole = task.whole_image or self._would_blur_seams(damage)
        if whole and damage:
            lq = source.prepare(lq, damage, rng)
        lq, gt = self.crop([lq, gt], rng, log_uniform(rng, *task.zoom) if task.zoom else 1)
        if task.regrade and rng.random() < task.regrade:
            lq, gt = graded([lq, gt], rng)
        return Sample(lq if whole else source.prepare(lq, damage, rng), gt, number, row)

    def _would_blur_seams(self, damage: str | None) -> bool:
        """A mosaic's seams, blurred in the input and sharp in the target, would teach a network to draw blocks."""
        return self.crop.mosaic > 1 and "blur" in parse_kinds(damage or "clean")

    def _read(self, number: int, row: int) -> tuple[np.ndarray, np.ndarray]:
        """A pair with the work done that is the same in every pass. The first that fit stay in memory."""
        task, spec = self.tasks[number], self.tasks[number].source.spec
        key = task.source.paths(row) if spec.degrade else (number, row)  # tasks often degrade the same photos
        if key in self._cache:
            return self._cache[key]
        lq, gt = (task.source.whole if task.whole_image and not spec.degrade else task.source.read)(row)
        assert gt is not None
        if (size := gt.nbytes + lq.nbytes * (lq is not gt)) <= self._room:
            self._cache[key] = lq, gt
            self._room -= size
        return lq, gt
