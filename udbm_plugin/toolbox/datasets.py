"""`AiODataset`: our task mix and test sets behind BasicSR's dataset interface."""

from pathlib import Path
from typing import Any

import torch
from torch.utils.data import Dataset

from udbm_plugin.data.crops import Cropper
from udbm_plugin.data.mix import Task, TaskMix
from udbm_plugin.data.sources import Source, spread
from udbm_plugin.errors import UdbmError
from udbm_plugin.evaluation.pictures import to_tensor
from udbm_plugin.toolbox.options.datasets import MixedSet, ScoredSet

_PROBES = 8


class AiODataset(Dataset):
    """Items hold `lq` and `gt` as 3×H×W RGB tensors in [0, 1], with `lq_path` and `gt_path`.

    In training, an index is a sample counter that may run past `len`, and items also hold `task`.
    """

    def __init__(self, opt: dict[str, Any]) -> None:
        self.opt = opt
        self.as_bytes = False
        """Give H×W×3 uint8 tensors instead, for our models, which convert them on their device."""
        self.mix: TaskMix | None = None
        if opt["phase"] == "train":
            train = MixedSet.model_validate(opt)
            tasks = [
                Task(name, Source(task.source(train)), task.ratio, task.whole_image)
                for name, task in train.tasks.items()
            ]
            crop = Cropper(train.gt_size, train.use_hflip, train.use_rot, train.mosaic)
            self.mix = TaskMix(tasks, crop, train.seed, train.cache_mb * 2**20)
            self.sources = {task.name: task.source for task in tasks}
        else:
            scored = ScoredSet.model_validate(opt)
            if scored.equalize == "as_trained":
                raise UdbmError(f"{scored.name}: only our models know `equalize: as_trained`. Set true or false.")
            self.source = Source(scored.source(scored))
            self.sources = {scored.name: self.source}
            self.rows = spread(len(self.source), scored.max_images)

    def __len__(self) -> int:
        return len(self.rows) if self.mix is None else sum(map(len, self.sources.values()))

    def __getitem__(self, index: int) -> dict[str, Any]:
        if self.mix is None:
            source, row = self.source, self.rows[index]
            lq, gt = source.whole(row)
            item: dict[str, Any] = {"name": source.name(row)}
        else:
            lq, gt, task, row = self.mix[index]
            source, item = self.mix.tasks[task].source, {"task": task}
        for side, image, path in zip(("lq", "gt"), (lq, gt), source.paths(row), strict=True):
            if image is not None:
                item[side] = torch.from_numpy(image) if self.as_bytes else to_tensor(image)
                item[f"{side}_path"] = path
        return item

    def probe(self) -> None:
        """Read a few pairs of each source, so that a fault that most of them share stops the run before it starts."""
        for source in self.sources.values():
            rows, errors = spread(len(source), _PROBES), []
            for checked, row in enumerate(rows, 1):
                try:
                    source.read(row)
                except UdbmError as error:
                    errors.append(error)
                if checked == 2 and not errors:
                    break
            if 2 * len(errors) > len(rows):
                raise errors[0]

    def describe(self) -> list[str]:
        return [
            f"{name}: {len(source):,} images from {source.inputs.store.path}"
            + (
                f", paired like {' and '.join(Path(str(p)).name for p in source.paths(0))}"
                if len(source.spec.locations) > 1
                else ""
            )
            + (f", degraded with {source.spec.degrade}" if source.spec.degrade else "")
            + (", equalised" if source.spec.equalize else "")
            + (f"; {source.unused_targets:,} targets have no input" if source.unused_targets else "")
            for name, source in self.sources.items()
        ]
