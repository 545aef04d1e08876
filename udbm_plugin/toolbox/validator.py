"""Scoring one set, shared over the ranks. Training and test.py both use it."""

import logging
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from udbm_plugin.data.images import png_names, write_image
from udbm_plugin.data.parallel import helpers, in_order
from udbm_plugin.data.sources import spread
from udbm_plugin.errors import UdbmError
from udbm_plugin.evaluation import pictures
from udbm_plugin.evaluation.report import SAMPLE_SIZE, SAMPLES_PER_SET, sample_path
from udbm_plugin.evaluation.scores import ImageScores, SetScores
from udbm_plugin.inference.restorer import Restorer
from udbm_plugin.toolbox import distributed
from udbm_plugin.toolbox.datasets import AiODataset
from udbm_plugin.toolbox.metrics import Scorer
from udbm_plugin.toolbox.options.datasets import ScoredSet, StockScoredSet
from udbm_plugin.toolbox.options.schema import Options

logger = logging.getLogger("basicsr")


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

    def _fail(self, message: str) -> None:
        if self.strict:
            raise UdbmError(message)
        logger.error(f"Validation goes on without this image. {message}")

    def score(
        self, key: str, dataset: Any, restorer: Restorer, label: str, stopping: Callable[[], bool] = bool
    ) -> tuple[SetScores, np.ndarray | None]:
        """The set's scores on every rank, and on the first rank a picture of one image. `label` ends saved names."""
        entry, val = self.options.scored_sets[key], self.options.val
        result = SetScores(name=entry.name, task=entry.task or entry.name, missing=True)
        if dataset is None:
            return result, None
        ours = isinstance(dataset, AiODataset)
        positions = spread(len(dataset), None if ours else entry.max_images)
        files = png_names([dataset.source.name(row) for row in dataset.rows]) if ours and val.save_img else None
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
            settings = val.sampling
            for position, item in zip(share, in_order(read, share, helpers(restorer.device.type, 1)), strict=True):
                if stopping():
                    return
                if item is None:
                    continue
                try:
                    restoration = restorer.restore(_as_input(item["lq"]), equalize=False, tile=False, **settings)
                except UdbmError as error:
                    restored_all = False
                    self._fail(f"{item['lq_path']}: {error}")
                    continue
                lq, output = _as_array(item["lq"]), _as_array(restoration.image)
                gt = _as_array(item["gt"]) if "gt" in item else None
                if position == 0 and not self.strict:
                    picture = pictures.grid([pictures.panels(lq, restoration.uncertainty[0], output, gt)])
                yield _Restored(position, item, lq, output, gt)

        def measure(done: _Restored) -> tuple[int, ImageScores] | None:
            lq, output, gt = done.lq, done.output, done.gt
            name = done.item.get("name") or _stock_name(entry, done.item["lq_path"])
            if val.save_img:
                stem = os.path.splitext(files[done.position] if files else name)[0]
                write_image(self.folder / "visualization" / entry.name / f"{stem}_{label}.png", output)
            for role, image in {"input": lq, "result": output, "target": gt}.items():
                if done.position in samples and image is not None:
                    crop = pictures.centre_crop(image, SAMPLE_SIZE)
                    write_image(sample_path(self.folder, entry.name, done.position, role), crop)
            try:
                after, before = (self.scorer(image, gt, entry.metrics) for image in (output, lq))
            except UdbmError as error:
                self._fail(f"{done.item['lq_path']}: {error}")
                return None
            return done.position, ImageScores(
                name=name.encode(errors="backslashreplace").decode(), output=after, input=before
            )

        # Threads read ahead of the network and score behind it, so that a GPU does not wait for them.
        measured = in_order(measure, restore(), helpers(restorer.device.type, 4))
        hidden = not val.pbar or distributed.rank() > 0 or None
        mine = list(filter(None, tqdm(measured, entry.name, len(share), leave=False, unit="image", disable=hidden)))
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
        return result, picture


def _as_input(image: Tensor) -> Tensor:
    """Our dataset gives H×W×3 bytes, and others give 3×H×W floats."""
    return pictures.to_tensor(image.numpy()) if image.dtype == torch.uint8 else image


def _as_array(image: Tensor) -> np.ndarray:
    return image.numpy() if image.dtype == torch.uint8 else pictures.to_array(image)


def _stock_name(entry: ScoredSet | StockScoredSet, path: str) -> str:
    root = Path(getattr(entry, "dataroot_lq", None) or ".")
    return (
        Path(path).relative_to(root).as_posix() if root.parts and Path(path).is_relative_to(root) else Path(path).name
    )
