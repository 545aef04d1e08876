"""Training samples as pure functions of (seed, counter), which makes a run resumable on any number of workers."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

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


class Sample(NamedTuple):
    lq: np.ndarray
    gt: np.ndarray
    task: int
    row: int
    """The pair's index in its task's source."""


class TaskMix:
    def __init__(self, tasks: Sequence[Task], size: int, seed: int, hflip: bool = True, rotate: bool = False) -> None:
        self.tasks, self.size, self.seed, self.hflip, self.rotate = tasks, size, seed, hflip, rotate
        self.cycle = Cycle([task.ratio for task in tasks])
        self._passes = [Passes(len(task.source), seed, "order", task.name) for task in tasks]
        self._reported: set[tuple[int, int]] = set()

    def __getitem__(self, counter: int) -> Sample:
        number, position = self.cycle[counter]
        source, rng = self.tasks[number].source, rng_for(self.seed, "sample", counter)
        row = self._passes[number][position]
        for attempt in range(1, MAX_BAD_IN_A_ROW + 1):
            try:
                lq, gt = source.read(row)
                break
            except UdbmError as error:
                if attempt == MAX_BAD_IN_A_ROW:
                    name = self.tasks[number].name
                    raise UdbmError(f"{attempt} pairs in a row of the task '{name}' are unusable. {error}") from error
                if (number, row) not in self._reported:
                    self._reported.add((number, row))
                    logging.getLogger("basicsr").error("Training on another pair instead. %s", error)
                row = (row + int(rng.integers(1, max(len(source), 2)))) % len(source)
        assert gt is not None
        lq, gt = self._crop([lq, gt], rng)
        return Sample(source.prepare(lq, rng), gt, number, row)

    def _crop(self, images: list[np.ndarray], rng: np.random.Generator) -> list[np.ndarray]:
        """The same random crop and flips of each image. One smaller than the crop is mirrored to fill it."""
        top, left = (int(rng.integers(max(side - self.size, 0) + 1)) for side in images[0].shape[:2])
        mirror, upend, transpose = rng.random(3) < 0.5
        crops = []
        for image in images:
            crop = image[top : top + self.size, left : left + self.size]
            crop = cv2.copyMakeBorder(crop, 0, self.size - len(crop), 0, self.size - crop.shape[1], cv2.BORDER_REFLECT)
            crop = cv2.flip(crop, 1) if self.hflip and mirror else crop
            crop = cv2.flip(crop, 0) if self.rotate and upend else crop
            crops.append(cv2.transpose(crop) if self.rotate and transpose else crop)
        return crops
