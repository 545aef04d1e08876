"""Scoring one set, shared over the ranks. Training and test.py both use it."""

import logging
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
from udbm_plugin.data.images import png_names, to_array, write_image
from udbm_plugin.data.parallel import helpers, in_order
from udbm_plugin.data.randomness import spread
from udbm_plugin.data.sources import Pair
from udbm_plugin.errors import UdbmError
from udbm_plugin.evaluation import pictures
from udbm_plugin.evaluation.report import SAMPLE_SIZE, SAMPLES_PER_SET, sample_path
from udbm_plugin.evaluation.scorer import Scorer
from udbm_plugin.evaluation.scores import ImageScores, SetScores

logger = logging.getLogger("basicsr")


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


class Validator:
    def __init__(self, options: Options, folder: Path, strict: bool) -> None:
        """`strict`, for test.py, stops at an image that cannot be scored. A training run names it and goes on."""
        self.options, self.folder, self.strict = options, folder, strict
        self.scorer = Scorer(options.val.metrics)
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
        samples = spread(len(positions), SAMPLES_PER_SET) if self.strict else []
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
                lq, output = to_array(item["lq"]), to_array(visuals["result"][0])
                gt = to_array(item["gt"]) if "gt" in item else None
                if position == 0 and not self.strict:
                    picture = pictures.grid([pictures.panels(lq, visuals.get("uncertainty", [None])[0], output, gt)])
                yield _Restored(position, item, lq, output, gt)

        def measure(done: _Restored) -> tuple[int, ImageScores] | None:
            lq, output, gt = done.lq, done.output, done.gt
            name = done.item.get("name") or _stock_name(entry, done.item["lq_path"])
            if label:
                stem = os.path.splitext(files[done.position] if files else name)[0]
                try:
                    write_image(self.folder / "visualization" / result.name / f"{stem}_{label}.png", output)
                except UdbmError as error:
                    self._fail(str(error), "saving this image")
            for role, image in {"input": lq, "result": output, "target": gt}.items():
                if done.position in samples and image is not None:
                    crop = pictures.centre_crop(image, SAMPLE_SIZE)
                    write_image(sample_path(self.folder, result.name, done.position, role), crop)
            try:
                after, before = (self.scorer(image, gt, entry.get("metrics")) for image in (output, lq))
            except UdbmError as error:
                self._fail(f"{done.item['lq_path']}: {error}")
                return None
            name, digest = (
                name.encode(errors="backslashreplace").decode(),
                done.item.get("digest") or Pair(lq, gt).digest(),
            )
            return done.position, ImageScores(name=name, digest=digest, output=after, input=before)

        # Threads read ahead of the network and score behind it, so that a GPU does not wait for them.
        measured = in_order(measure, restore(), helpers(model.device.type, 4))
        hidden = not self.options.val.pbar or distributed.rank() > 0 or None
        mine = list(filter(None, tqdm(measured, result.name, len(share), leave=False, unit="image", disable=hidden)))
        shards = distributed.gather((mine, restored_all))
        result.images = [scores for _, scores in sorted(pair for shard, _ in shards for pair in shard)]
        result.missing = not result.images or not all(whole for _, whole in shards)
        if ours:
            spec = dataset.source.spec
            result.equalized = spec.equalize
            noise = {"sigma": list(spec.sigmas)} if "noise" in (spec.degrade or "") else {}
            result.recipe = {
                k: v for k, v in {"degrade": spec.degrade, "gt_border": spec.gt_border, **noise}.items() if v
            }
        self.scores[result.name], self.lost[result.name] = result, len(positions) - len(result.images)
        return result, picture


def _stock_name(entry: dict[str, Any], path: str) -> str:
    root = Path(entry.get("dataroot_lq") or ".")
    return (
        Path(path).relative_to(root).as_posix() if root.parts and Path(path).is_relative_to(root) else Path(path).name
    )
