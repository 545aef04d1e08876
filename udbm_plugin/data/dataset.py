"""`AiODataset`: our task mix and test sets behind BasicSR's dataset interface."""

from pathlib import Path
from typing import Any

import numpy as np
from torch.utils.data import Dataset

from udbm_plugin.data.crops import Cropper
from udbm_plugin.data.images import to_tensor
from udbm_plugin.data.mix import Task, TaskMix
from udbm_plugin.data.options import MixedSet, ScoredSet
from udbm_plugin.data.randomness import spread
from udbm_plugin.data.sources import Source
from udbm_plugin.errors import UdbmError, some
from udbm_plugin.sections import Opt

_PROBES = 8


class AiODataset(Dataset):
    """Items hold `lq` and `gt` as 3×H×W RGB tensors in [0, 1], with `lq_path` and `gt_path`.

    In training, an index is a sample counter that may run past `len`, and items also hold `task`.
    """

    MixedSet = MixedSet
    """The keys of `datasets.train`. A subclass declares more by extending this, or `ScoredSet` for the other sets."""
    ScoredSet = ScoredSet

    def __init__(self, opt: dict[str, Any]) -> None:
        self.opt, phase = opt, "train" if "tasks" in opt else "test"
        if isinstance(opt, Opt) and not opt.edited():
            self.options = options = opt.section
        else:
            schema = self.MixedSet if phase == "train" else self.ScoredSet
            self.options = options = schema.model_validate({"phase": phase, **opt})
        self.mix: TaskMix | None = None
        if isinstance(options, MixedSet):
            specs = options.sources()
            tasks = [
                Task(name, Source(specs[name]), task.ratio, task.whole_image, task.zoom, task.regrade)
                for name, task in options.tasks.items()
            ]
            crop = Cropper(options.gt_size, options.use_hflip, options.use_rot, options.mosaic)
            self.mix = TaskMix(tasks, crop, options.seed, options.cache_mb * 2**20)
            self.sources = {task.name: task.source for task in tasks}
        else:
            if options.equalize == "as_trained":
                raise UdbmError(f"{options.name}: only our models know `equalize: as_trained`. Set true or false.")
            self.source = Source(options.source(options))
            self.sources = {options.name: self.source}
            self.rows = spread(len(self.source), options.max_images)

    def __len__(self) -> int:
        return len(self.rows) if self.mix is None else sum(map(len, self.sources.values()))

    def __getitem__(self, index: int) -> dict[str, Any]:
        return {key: to_tensor(value) if key in ("lq", "gt") else value for key, value in self.read(index).items()}

    def read(self, index: int) -> dict[str, Any]:
        """An item with its images as H×W×3 arrays, of uint8 or of uint16 over the whole range."""
        if self.mix is None:
            source, row = self.source, self.rows[index]
            stored = source.read(row)
            lq, gt = source.whole(row, stored=stored)
            item: dict[str, Any] = {"name": source.name(row), "digest": stored.digest()}
            if (lq if gt is None else gt).dtype != np.uint8:
                item["white"] = source.white
        else:
            lq, gt, task, row = self.mix[index]
            source, item = self.mix.tasks[task].source, {"task": task}
        for side, image, path in zip(("lq", "gt"), (lq, gt), source.paths(row), strict=True):
            if image is not None:
                item |= {side: image, f"{side}_path": path}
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
            + (f", 16-bit with white at {source.white:,}" if "white" in vars(source) else "")
            + (f"; held-out scenes ({len(source.held_out):,}): {some(source.held_out, 20)}" if source.held_out else "")
            + (" (each target counts as a scene)" if source.held_out and source.by_file else "")
            + (f"; {source.unused_targets:,} targets have no input" if source.unused_targets else "")
            for name, source in self.sources.items()
        ]
