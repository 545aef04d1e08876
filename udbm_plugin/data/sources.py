"""One set of images: real pairs, clean photos to degrade, or inputs without targets."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from udbm_plugin.data.degradations import DEFAULT_SIGMAS, degrade, draw_name
from udbm_plugin.data.depth import find_white, stretch
from udbm_plugin.data.equalize import equalize_levels
from udbm_plugin.data.images import FULL_RANGE, decode_deep
from udbm_plugin.data.lmdb_check import require_current
from udbm_plugin.data.pairing import pair_names, split_scenes
from udbm_plugin.data.randomness import rng_for, spread
from udbm_plugin.data.scenes import Split, held_out, scenes_of
from udbm_plugin.data.stores import LmdbStore, Location, Store
from udbm_plugin.errors import UdbmError, some


@dataclass(frozen=True)
class SourceSpec:
    lq: Location | None = None
    gt: Location | None = None
    degrade: str | None = None
    sigmas: Sequence[float] = DEFAULT_SIGMAS
    equalize: bool = False
    pair_by: str | None = None
    gt_border: int = 0
    sometimes: Mapping[str, float] = field(default_factory=dict)
    truncate: bool = False
    multiple: int = 1
    split: Split | None = None
    white: int | None = None
    white_from: Sequence[Location] = ()
    """Where to look for it, if that is not only in the set itself."""
    known_whites: Sequence[int] = ()
    """The model's, to choose from if `white` is not given."""

    @property
    def locations(self) -> list[Location]:
        return [location for location in (self.lq, self.gt) if location is not None]

    def white_level(self) -> int | None:
        """Of its 16-bit files. None if it seems to have none."""
        if self.white or not (found := find_white(self.white_from or self.locations, self.known_whites)):
            return self.white
        return found if self.gt or found in self.known_whites else FULL_RANGE  # inputs alone may just be dark

    def has_targets_of(self, other: "SourceSpec") -> bool:
        """However their paths are spelt."""
        ours, theirs = (gt and (os.path.realpath(gt.folder), gt.pattern) for gt in (self.gt, other.gt))
        return ours == theirs

    def recipe(self) -> dict[str, object]:
        """The settings that change a test set's images, without those at their defaults."""
        settings = {
            "degrade": self.degrade,
            "gt_border": self.gt_border,
            "sigma": "noise" in (self.degrade or "") and list(self.sigmas),
            "truncate": self.truncate,
            "crop_to_multiple": self.multiple > 1 and self.multiple,
        }
        return {key: value for key, value in settings.items() if value}


class Pair(NamedTuple):
    """Each is uint8, or uint16 over the whole range."""

    lq: np.ndarray
    gt: np.ndarray | None

    def digest(self) -> str:
        """Of the pixels, so that it does not depend on the files' format."""
        total = hashlib.sha256(repr(self.lq.shape).encode())
        for image in self:
            total.update(b"" if image is None else np.ascontiguousarray(image).data)
        return total.hexdigest()[:16]


type Row = int | np.integer


class Names:
    """Strings in two arrays. A list's reference counts would make each forked worker copy it, page by page."""

    def __init__(self, names: list[str]) -> None:
        encoded = [os.fsencode(name) for name in names]
        self.text = np.frombuffer(b"".join(encoded), np.uint8)
        self._starts = np.cumsum([0, *map(len, encoded)])

    def __len__(self) -> int:
        return len(self._starts) - 1

    def __getitem__(self, index: Row) -> str:
        return os.fsdecode(self.text[self._starts[index] : self._starts[index + 1]].tobytes())


class Side:
    """The inputs or the targets of a set."""

    def __init__(self, store: Store, names: list[str]) -> None:
        self.store, self.names = store, Names(names)

    def path(self, index: Row) -> str:
        return str(self.store.path / self.names[index])

    def load(self, index: Row) -> np.ndarray:
        return decode_deep(self.store.read(self.names[index]), self.path(index))


def _list(location: Location, thorough: bool) -> tuple[Store, dict[str, str]]:
    store = location.open()
    listed = store.names()
    if isinstance(store, LmdbStore) and location.folder != location.lmdb:
        require_current(store, listed, location.folder, thorough)
    names = location.select(listed)
    if not names:
        raise UdbmError(f"{location} holds no images. Put files such as PNG, JPEG or TIFF there, or fix the path.")
    return store, names


class Source:
    def __init__(self, spec: SourceSpec, strict: bool = True) -> None:
        """Index and pair the files.

        `udbm data check` is not `strict`: inputs that cannot be paired go to `problems`, and LMDBs are compared whole.
        """
        self.spec = spec
        self.problems: list[str] = []
        self.unused_targets = 0
        self.held_out: list[str] = []
        self._pair(strict)
        if spec.split and self.targets is not None:
            self._split(self.targets)

    def _pair(self, strict: bool) -> None:
        spec = self.spec
        store, names = _list(spec.locations[0], not strict)
        self.targets: Side | None = None
        if spec.lq is None or spec.gt is None:
            self.inputs = Side(store, list(names))
            self.targets = None if spec.gt is None else self.inputs
            self.rows = np.arange(len(names)).repeat(2).reshape(-1, 2)
            return
        if spec.lq == spec.gt:
            target_store, (names, targets) = store, split_scenes(list(names), spec.lq)
        else:
            target_store, targets = _list(spec.gt, not strict)
        self.inputs, self.targets = Side(store, list(names)), Side(target_store, list(targets))
        pairing = pair_names(list(names.values()), list(targets.values()), spec.pair_by)
        self.rows = np.array(pairing.pairs, np.int64).reshape(-1, 2)
        self.unused_targets = len(targets) - len(np.unique(self.rows[:, 1]))
        if pairing.unpaired:
            self.problems.append(
                f"{len(pairing.unpaired):,} of the {len(names):,} inputs in {spec.lq} have no target in {spec.gt}: "
                f"{some([self.inputs.names[i] for i in pairing.unpaired])}. Targets there are named like "
                f"{self.targets.names[0]}. Add the targets, remove these inputs, or set pair_by."
            )
        for index, found in pairing.ambiguous.items():
            self.problems.append(
                f"The target of {self.inputs.path(index)} could be {' or '.join(map(self.targets.path, found))}. "
                "Remove one of them, or set pair_by."
            )
        if strict and self.problems:
            raise UdbmError("\n".join(self.problems[:5]))

    def _split(self, targets: Side) -> None:
        names = [targets.names[index] for index in range(len(targets.names))]
        scenes = scenes_of(names, targets.store.read)
        held = held_out(scenes, self.spec.gt)
        self.held_out, self.by_file = sorted(held), len(set(scenes)) == len(scenes)
        self.rows = self.rows[[(scenes[target] in held) == (self.spec.split == "val") for target in self.rows[:, 1]]]
        if not len(self.rows):
            raise UdbmError(
                f"No input is left for the {self.spec.split} split of {self.spec.gt}. Remove unused targets."
            )

    @cached_property
    def white(self) -> int:
        """Of its 16-bit files. Only a set that has one looks for it."""
        return self.spec.white_level() or FULL_RANGE

    def __len__(self) -> int:
        return len(self.rows)

    def name(self, index: int) -> str:
        return self.inputs.names[self.rows[index, 0]]

    def paths(self, index: int) -> tuple[str, str | None]:
        lq, gt = self.rows[index]
        return self.inputs.path(lq), None if self.targets is None else self.targets.path(gt)

    def read(self, index: int) -> Pair:
        """The images before any degradation or equalisation. In a synthetic set both are the clean photo."""
        pair, multiple = self._read_whole(index), self.spec.multiple
        if multiple == 1:
            return pair
        if min(sides := pair.lq.shape[:2]) < multiple:
            raise UdbmError(f"{self.paths(index)[0]} is smaller than crop_to_multiple, {multiple}. Remove it.")
        rows, columns = (slice(side % multiple // 2, side % multiple // 2 + side - side % multiple) for side in sides)
        return Pair(pair.lq[rows, columns], None if pair.gt is None else pair.gt[rows, columns])

    def _load(self, side: Side, row: Row) -> np.ndarray:
        image = side.load(row)
        return image if image.dtype == np.uint8 else stretch(image, self.white, side.path(row))

    def _read_whole(self, index: int) -> Pair:
        lq = self._load(self.inputs, self.rows[index, 0])
        if self.targets is None or self.spec.lq is None:
            return Pair(lq, None if self.targets is None else lq)
        gt, border = self._load(self.targets, self.rows[index, 1]), self.spec.gt_border
        if border and gt.shape != lq.shape:
            gt = gt[border:-border, border:-border]
        if gt.shape != lq.shape:
            lq_path, gt_path = self.paths(index)
            rows, columns = gt.shape[0] - lq.shape[0], gt.shape[1] - lq.shape[1]
            framed = rows == columns > 0 and rows % 2 == 0
            raise UdbmError(
                f"{lq_path} is {lq.shape[1]}×{lq.shape[0]}, but its target {gt_path} is {gt.shape[1]}×{gt.shape[0]}. "
                + (f"If the target has a frame, set gt_border: {border + rows // 2}." if framed else "Replace one.")
            )
        return Pair(lq, gt)

    def draw_damage(self, rng: np.random.Generator) -> str | None:
        """The name of one sample's degradation, in a synthetic set."""
        return self.spec.degrade and draw_name(self.spec.degrade, self.spec.sometimes, rng)

    def prepare(self, lq: np.ndarray, damage: str | None, rng: np.random.Generator) -> np.ndarray:
        """Turn a stored input, or a crop of one, into what the network is given."""
        if damage is not None:
            lq = degrade(lq, damage, rng, self.spec.sigmas, self.spec.truncate)
        if self.spec.equalize:
            levels = torch.from_numpy(lq if lq.dtype == np.uint8 else lq.astype(np.int32)).permute(2, 0, 1)
            lq = equalize_levels(levels, np.iinfo(lq.dtype).max).permute(1, 2, 0).numpy().astype(lq.dtype, copy=False)
        return lq

    def fingerprint(self) -> str:
        """Of all names and sizes, and a sample of the files. Moving the data or packing it changes nothing."""
        total = hashlib.sha256(self.rows.tobytes())
        for column, side in enumerate(filter(None, (self.inputs, self.targets))):
            total.update(side.names.text.data)
            total.update(repr(side.store.sizes(map(side.names.__getitem__, range(len(side.names))))).encode())
            for row in spread(len(self), 32):
                with suppress(UdbmError):
                    total.update(side.store.read(side.names[self.rows[row, column]]))
        return f"{len(self):,} ({total.hexdigest()[:8]})"

    def whole(self, index: int, seed: int = 0, stored: Pair | None = None) -> Pair:
        """A test pair. A synthetic input depends only on the seed and the photo's name."""
        lq, gt = stored or self.read(index)
        rng = rng_for(seed, os.path.splitext(self.name(index))[0])
        return Pair(self.prepare(lq, self.draw_damage(rng), rng), gt)
