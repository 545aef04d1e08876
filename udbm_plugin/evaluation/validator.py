"""Scoring one set, shared over the ranks. Training and test.py both use it."""

import logging
import math
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from torch.utils.data import default_collate
from tqdm import tqdm

from udbm_plugin import distributed
from udbm_plugin.config.schema import Options
from udbm_plugin.data.dataset import AiODataset
from udbm_plugin.data.images import png_names, to_bytes, write_image
from udbm_plugin.data.parallel import helpers, in_order
from udbm_plugin.data.randomness import spread
from udbm_plugin.data.sources import Pair
from udbm_plugin.errors import UdbmError
from udbm_plugin.evaluation import pictures
from udbm_plugin.evaluation.samples import Samples
from udbm_plugin.evaluation.scorer import Scorer
from udbm_plugin.evaluation.scores import ImageScores, SetScores

logger = logging.getLogger("basicsr")
_SIDES = ("lq", "gt")


class Model(Protocol):
    device: Any

    def feed_data(self, data: dict[str, Any]) -> None: ...
    def test(self) -> None: ...
    def get_current_visuals(self) -> dict[str, Any]: ...


def visuals_of(model: Model, item: dict[str, Any]) -> dict[str, Any]:
    """Restore one item of a dataset, as `SRModel` does."""
    model.feed_data(default_collate([item]))
    model.test()
    return model.get_current_visuals()


class _Restored(NamedTuple):
    position: int
    item: dict[str, Any]
    lq: np.ndarray
    output: np.ndarray
    gt: np.ndarray | None
    region: tuple[slice, ...]
    """The part of `gt` that `output` shows."""


class Validator:
    def __init__(self, options: Options, folder: Path, strict: bool) -> None:
        """`strict`, for test.py, stops at an image that cannot be scored. A training run names it and goes on."""
        self.options, self.folder, self.strict = options, folder, strict
        self.scorer = Scorer(options.val.metrics, options.val.rounded)
        self.absent = {entry.name for entry in options.scored_sets.values() if entry.absent}
        self.scores: dict[str, SetScores] = {}
        """Of the sets that have been scored with the current weights."""
        self.lost: dict[str, int] = {}
        """How many images of each set could not be scored."""
        self.left = 0
        """How many images of the current set this rank has yet to start on."""

    def all_sets(self) -> list[SetScores] | None:
        """The scores of each set in the options, as soon as all are there."""
        entries = self.options.scored_sets.values()
        if not entries or any(e.name not in self.scores and e.name not in self.absent for e in entries):
            return None
        missing = [SetScores(name=e.name, task=e.task or e.name, missing=True) for e in entries]
        return [self.scores.pop(blank.name, blank) for blank in missing]

    def _fail(self, message: str, what: str = "this image") -> None:
        if self.strict:
            raise UdbmError(message)
        logger.error(f"Validation goes on without {what}. {message}")

    def score(
        self, dataset: Any, model: Model, label: str | None, stopping: Callable[[], bool]
    ) -> tuple[SetScores, np.ndarray | None]:
        """The set's scores on every rank, and on the first rank a picture of one image.

        With a `label`, the results are saved under names that end in it.
        """
        entry, ours = dataset.opt, isinstance(dataset, AiODataset)
        result = SetScores(name=entry["name"], task=entry.get("task") or entry["name"])
        positions = spread(len(dataset), None if ours else entry.get("max_images"))
        files = png_names([dataset.source.name(row) for row in dataset.rows]) if ours and label else None
        samples, whites = Samples(len(positions)), set[int]()
        share = range(distributed.rank(), len(positions), distributed.world_size())
        picture, restored_all = None, True

        def read(position: int) -> dict[str, Any] | None:
            try:
                return dataset[positions[position]]
            except UdbmError as error:
                self._fail(str(error))
                return None

        def restore() -> Iterator[_Restored]:
            nonlocal picture, restored_all
            for position, item in zip(share, in_order(read, share, helpers(model.device.type, 1)), strict=True):
                if stopping():
                    return
                if item is None:
                    continue
                self.left = len(share) - share.index(position) - 1
                try:
                    visuals = visuals_of(model, item)
                    if not visuals["result"].sum().isfinite():
                        raise UdbmError("The model's test() gave NaN.")
                except UdbmError as error:
                    restored_all = False
                    self._fail(f"{item['lq_path']}: {error}")
                    continue
                output = self.scorer.levels(visuals["result"][0], item.get("white"))
                lq, gt = (self.scorer.levels(item[s], item.get("white"), True) if s in item else None for s in _SIDES)
                assert lq is not None
                whites.add(item.get("white", 0))
                if position == 0 and not self.strict:
                    picture = pictures.grid([pictures.panels(lq, visuals.get("uncertainty", [None])[0], output, gt)])
                yield _Restored(position, item, lq, output, gt, visuals.get("region", np.s_[:, :]))

        def measure(done: _Restored) -> tuple[_Restored, ImageScores] | None:
            lq, output, gt = done.lq, done.output, done.gt
            name = done.item.get("name") or _stock_name(entry, done.item["lq_path"])
            if label:
                stem = os.path.splitext(files[done.position] if files else name)[0]
                white = done.item.get("white")
                stored = (output * np.float32(white / 255)).round().astype(np.uint16) if white else to_bytes(output)
                try:
                    write_image(self.folder / "visualization" / result.name / f"{stem}_{label}.png", stored)
                except UdbmError as error:
                    self._fail(str(error), "saving this image")
            try:
                after = self.scorer(output, None if gt is None else gt[done.region], entry.get("metrics"))
                before = self.scorer(lq, gt, entry.get("metrics"))
            except UdbmError as error:
                self._fail(f"{done.item['lq_path']}: {error}")
                return None
            name, digest = (
                name.encode(errors="backslashreplace").decode(),
                done.item.get("digest") or Pair(lq, gt).digest(),
            )
            return done, ImageScores(name=name, digest=digest, output=after, input=before)

        def keep(done: _Restored, scores: ImageScores) -> tuple[int, ImageScores]:
            if self.strict:
                gain = next((scores.output[key] - scores.input[key] for key in scores.output), math.nan)
                target = None if done.gt is None else done.gt[done.region]
                samples.offer(
                    done.position, gain, {"input": done.lq[done.region], "result": done.output, "target": target}
                )
            return done.position, scores

        # Threads read ahead of the network and score behind it, so that a GPU does not wait for them.
        measured = in_order(measure, restore(), helpers(model.device.type, 4))
        hidden = not self.options.val.pbar or distributed.rank() > 0 or None
        shown = tqdm(measured, result.name, len(share), leave=False, unit="image", disable=hidden)
        mine = [keep(*found) for found in shown if found]
        samples.write(self.folder, result.name)
        shards, restored, deep = zip(*distributed.gather((mine, restored_all, max(whites, default=0))), strict=True)
        result.images = [scores for _, scores in sorted(pair for shard in shards for pair in shard)]
        result.missing = not result.images or not all(restored)
        if ours:
            result.equalized = dataset.source.spec.equalize
            result.recipe = dataset.source.spec.recipe() | ({"white_level": max(deep)} if max(deep) else {})
        self.scores[result.name], self.lost[result.name] = result, len(positions) - len(result.images)
        return result, picture


def _stock_name(entry: dict[str, Any], path: str) -> str:
    root = Path(entry.get("dataroot_lq") or ".")
    return (
        Path(path).relative_to(root).as_posix() if root.parts and Path(path).is_relative_to(root) else Path(path).name
    )
