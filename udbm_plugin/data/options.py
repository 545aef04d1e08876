"""The schema of an entry of `datasets`."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveInt,
    field_validator,
    model_validator,
)

from udbm_plugin.data.degradations import DEFAULT_SIGMAS, parse_kinds
from udbm_plugin.data.scenes import Split
from udbm_plugin.data.sources import SourceSpec
from udbm_plugin.data.stores import Location
from udbm_plugin.files import user_path
from udbm_plugin.registries import lookup
from udbm_plugin.sections import FolderName, Section

DATASET = "AiODataset"
Zoom = Annotated[float, Field(ge=0.05, le=8)]
CropSize = Annotated[int, Field(gt=0, le=4096)]
WhiteLevel = Annotated[int, Field(gt=0, le=65_535)]
BatchSize = Annotated[int, Field(gt=0, le=65_536)]


class Backend(Section):
    """`io_backend`"""

    type: Literal["disk", "lmdb"] = "disk"
    """With `lmdb`, each folder is read from `<folder>.lmdb`, which `udbm data lmdb` builds."""
    root: str | None = None
    """Keep the LMDBs in this folder, laid out like `data_root`, instead of beside the images."""

    def lmdb_for(self, folder: Path, data_root: Path) -> Path:
        if self.root is not None:
            inside = folder.is_relative_to(data_root)
            relative = folder.relative_to(data_root) if inside else Path(*folder.resolve().parts[1:])
            folder = user_path(self.root) / (relative if relative.parts else data_root.resolve().name)
        folder = folder if folder.name not in ("", "..") else folder.resolve()
        return folder.with_name(folder.name + ".lmdb")


IoBackend = Annotated[Backend, BeforeValidator(lambda value: {"type": value} if isinstance(value, str) else value)]


class Images(Section):
    """A task, or a validation or test set"""

    dataroot_lq: str | None = None
    """The inputs: a folder, a pattern such as `train/*/blur`, or a `.lmdb`. Relative to `data_root`."""
    dataroot_gt: str | None = None
    """The targets, likewise. A test set may have none."""
    degrade: str | None = None
    """Make the inputs from the targets with a [degradation](data.md#synthetic-degradations), such as `rain`, or several
    joined by `_`."""
    sigma: Annotated[
        list[Annotated[float, Field(gt=0, le=1000)]],
        BeforeValidator(lambda v: v if isinstance(v, list) else [v]),
        Field(min_length=1),
    ] = Field(default_factory=lambda: list(DEFAULT_SIGMAS))
    """The deviations of `noise` in 8-bit levels. Each image draws one."""
    equalize: bool | Literal["as_trained"] = False
    """Histogram-equalise the inputs, as the authors do for low light. In a validation or test set, `as_trained` does
    so if the model was trained that way."""
    pair_by: str | None = None
    """A regular expression. An input and a target pair when its groups capture the same text from both names."""
    gt_border: NonNegativeInt = 0
    """Pixels to cut from each side of a target that is larger than its input: 10 for SOTS indoor."""

    truncate: bool = False
    """Truncate synthetic inputs to 8 bits instead of rounding them, as the 3-task and 5-task protocols do."""
    split: Split | None = None
    """`val` takes a fixed tenth of [the scenes](own.md#validation), and `train` the others. By default all are used."""

    @field_validator("degrade")
    @classmethod
    def _known_kinds(cls, name: str) -> str:
        parse_kinds(name)
        return name

    @field_validator("pair_by")
    @classmethod
    def _compiles(cls, pattern: str) -> str:
        try:
            return re.compile(pattern).pattern
        except re.error as error:
            raise ValueError(f"this is not a regular expression: {error}.") from error

    @model_validator(mode="after")
    def _one_kind_of_input(self) -> "Images":
        if (self.dataroot_lq is None) == (self.degrade is None) or (self.degrade and self.dataroot_gt is None):
            raise ValueError("give either dataroot_lq, or dataroot_gt with degrade.")
        if self.split and self.dataroot_gt is None:
            raise ValueError("`split` goes by the targets, so it needs dataroot_gt.")
        return self

    def source(self, home: "OurSet") -> SourceSpec:
        root = user_path(home.data_root)

        def locate(text: str | None) -> Location | None:
            if text is None:
                return None
            location = Location.parse(root / user_path(text))
            if home.io_backend.type == "lmdb" and location.lmdb is None:
                return replace(location, lmdb=home.io_backend.lmdb_for(location.folder, root))
            return location

        lq, gt = locate(self.dataroot_lq), locate(self.dataroot_gt)
        spec = SourceSpec(lq, gt, self.degrade, self.sigma, self.equalize is True, self.pair_by, self.gt_border)
        return replace(spec, truncate=self.truncate, split=self.split, white=home.white_level)


class TaskOptions(Images):
    """`datasets.train.tasks.<name>`"""

    ratio: Annotated[int, Field(gt=0, le=10_000)] = 1
    """The task's share of every batch, relative to the others."""
    whole_image: bool = False
    """Degrade and equalise the image before the crop, as tests do. By default only the crop is, which is faster."""
    sometimes: dict[str, Annotated[float, Field(ge=0, le=1)]] = Field(default_factory=dict)
    """Degradations to add to `degrade`, each with its probability, as in `{jpeg: 0.3, mist: 0.1}`."""
    zoom: tuple[Zoom, Zoom] | None = None
    """Resize each sample by a factor between these two, as in `[0.5, 1]`, before it is degraded. With `whole_image`
    or real pairs, the damage is resized with it."""
    regrade: Annotated[float, Field(ge=0, le=1)] = 0
    """The share of samples whose input and target both get another finished look: pale, low-key, faded or soft. A model
    then learns that these are not haze or darkness."""
    white_level: WhiteLevel | None = None
    """Of this task's 16-bit files, if it is not the others'."""

    @field_validator("sometimes")
    @classmethod
    def _known_further_kinds(cls, chances: dict[str, float]) -> dict[str, float]:
        for name in chances:
            parse_kinds(name)
        return chances

    def source(self, home: "OurSet") -> SourceSpec:
        return replace(super().source(home), sometimes=self.sometimes, white=self.white_level or home.white_level)

    @model_validator(mode="after")
    def _trainable(self) -> "TaskOptions":
        if self.dataroot_gt is None or self.equalize == "as_trained":
            raise ValueError("a training task needs dataroot_gt, and equalize must be true or false.")
        if self.sometimes and self.degrade is None:
            raise ValueError("`sometimes` adds to `degrade`, so it cannot be used with dataroot_lq.")
        return self


class AnySet(Section):
    """Any entry of `datasets`"""

    hidden: ClassVar = frozenset({"phase", "scale"})
    name: FolderName
    """What logs and tables call it. Defaults to the entry's key."""
    type: str
    """`AiODataset`, or any registered dataset with its own keys."""
    phase: Literal["train", "val", "test"]
    scale: int = 1


class Loading(Section):
    """`datasets.train`"""

    gt_size: CropSize = 256
    """The side of the crops."""
    batch_size_per_gpu: BatchSize
    """How many samples a GPU holds at once. The rest of its share of `train.global_batch` is accumulated."""
    num_worker_per_gpu: Annotated[int, Field(ge=0, le=256)] = 4
    """Loader processes. The result does not depend on it."""
    pin_memory: bool = True
    """Applies on a GPU only."""
    prefetch_mode: Literal["cpu", "cuda"] | None = None
    """No effect on our models: workers always read ahead, and batches are copied without waiting."""
    num_prefetch_queue: int = 1
    """Accepted for BasicSR's sake. No effect."""
    persistent_workers: bool = True
    """No effect: a run is one epoch."""
    dataset_enlarge_ratio: float = 1
    """No effect: a run is one epoch."""
    use_shuffle: bool = True
    """No effect, as in BasicSR."""


class Phase(Section):
    """An item of `train.phases`"""

    iters: PositiveInt
    """Its length."""
    gt_size: CropSize | None = None
    """Its crop. This and the next two default to the run's own."""
    batch_size_per_gpu: BatchSize | None = None
    """How many of its samples a GPU holds at once."""
    global_batch: BatchSize | None = None
    """Its samples per step."""


class Mixup(Section):
    """`train.mixup`"""

    beta: Annotated[float, Field(gt=0)] = 1.2
    """A step's weight is one draw from Beta(beta, beta)."""
    share: Annotated[float, Field(ge=0, le=1)] = 0.5
    """The share of the steps that are blended."""


class Scored(Section):
    """A validation or test set"""

    task: str | None = None
    """Sets of one task are averaged together. Defaults to the set's name."""
    metrics: list[str] | None = None
    """The names in `val.metrics` that apply to this set. By default, all that can."""
    max_images: PositiveInt | None = None
    """Score only this many images, evenly spaced."""


class OurSet(AnySet):
    """`AiODataset`"""

    data_root: str = "."
    """Defaults to the top-level `data_root`."""
    io_backend: IoBackend = Backend()
    """Defaults to the top-level `io_backend`."""
    white_level: WhiteLevel | None = None
    """Defaults to the top-level `white_level`."""


class MixedSet(Loading, OurSet):
    """`AiODataset` for training"""

    hidden: ClassVar = AnySet.hidden | {"seed"}
    tasks: Annotated[dict[str, TaskOptions], Field(min_length=1, max_length=200)]
    """The tasks to mix, by name."""
    use_hflip: bool = True
    """Mirror half of the crops."""
    use_rot: bool = False
    """Also flip upside down and transpose."""
    mosaic: Annotated[int, Field(gt=0, le=64)] = 1
    """Join each crop from n×n tiles, one from each part of the image, so that its means are closer to the image's."""
    cache_mb: NonNegativeInt = 0
    """Keep this many MiB of decoded images in each loader process. The result does not depend on it."""
    seed: int = 0

    @property
    def task_names(self) -> list[str]:
        return list(self.tasks)

    @property
    def equalizes(self) -> bool:
        return any(task.equalize for task in self.tasks.values())

    def sources(self) -> dict[str, SourceSpec]:
        """Tasks with the same targets share a white level, unless they have their own."""
        specs = {name: task.source(self) for name, task in self.tasks.items()}
        for name, spec in list(specs.items()):
            if len(same := [other for other in specs.values() if other.has_targets_of(spec)]) > 1 and not spec.white:
                given = [other.white for other in same if other.white]
                places = dict.fromkeys(location for other in same for location in other.locations)
                specs[name] = replace(spec, white=max(given, default=None), white_from=tuple(places))
        return specs

    def white_levels(self) -> list[int]:
        distinct = {(spec.white, *(spec.white_from or spec.locations)): spec for spec in self.sources().values()}
        return sorted({white for spec in distinct.values() if (white := spec.white_level())})

    @model_validator(mode="after")
    def _whole_tiles(self) -> "MixedSet":
        if self.gt_size % self.mosaic:
            raise ValueError(f"gt_size {self.gt_size} is not a multiple of mosaic {self.mosaic}. Change either.")
        return self


class Folders(Section):
    """`datasets.val.otherwise`"""

    dataroot_lq: str
    """The inputs to take held-out scenes of."""
    dataroot_gt: str
    """Their targets."""


class ScoredSet(Scored, Images, OurSet):
    """`AiODataset` for validation and tests"""

    hidden: ClassVar = AnySet.hidden | {"known_white_levels"}
    optional: bool = False
    """If the folder of its inputs does not exist, report the set as missing instead of stopping."""
    otherwise: Folders | None = None
    """Another `dataroot_lq` and `dataroot_gt`. If the set's own folders do not exist, it is the `val` split of these,
    and training tasks with those targets get the `train` split."""
    crop_to_multiple: Annotated[int, Field(gt=0, le=1024)] = 1
    """Crop each image around its centre to a multiple of this, before it is degraded or restored."""
    known_white_levels: Sequence[int] = ()

    def source(self, home: OurSet) -> SourceSpec:
        return replace(super().source(home), multiple=self.crop_to_multiple, known_whites=self.known_white_levels)

    @property
    def absent(self) -> bool:
        """The inputs decide, as several sets may share one folder of targets."""
        return self.optional and not self.source(self).locations[0].exists()

    def for_model(self, trained_equalized: bool, white_levels: Sequence[int] = ()) -> "ScoredSet":
        """With `as_trained` settled, and with the white levels that the model was trained on."""
        equalize = trained_equalized if self.equalize == "as_trained" else self.equalize
        return self.model_copy(update={"equalize": equalize, "known_white_levels": tuple(white_levels)})


class StockTrainSet(Loading, AnySet):
    model_config = ConfigDict(extra="allow")
    equalizes: ClassVar = False

    def white_levels(self) -> list[int]:
        return []

    @property
    def task_names(self) -> list[str]:
        return [self.name]


class StockScoredSet(Scored, AnySet):
    model_config = ConfigDict(extra="allow")
    absent: ClassVar = False


def entry_schema(entry: dict[str, Any]) -> type[AnySet]:
    """Ours, which a subclass of `AiODataset` may extend, or else one that passes a dataset's own keys through."""
    name, train = str(entry.get("type", DATASET)), entry.get("phase") == "train"
    if (dataset := lookup("dataset", name, [DATASET])) is None and name == DATASET:
        return MixedSet if train else ScoredSet
    return getattr(dataset, "MixedSet", StockTrainSet) if train else getattr(dataset, "ScoredSet", StockScoredSet)
