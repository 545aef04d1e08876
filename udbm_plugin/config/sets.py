"""The sets that options files name, for the commands that work on data without BasicSR's pipelines."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from udbm_plugin.config.loading import load_options
from udbm_plugin.config.schema import CommonOptions
from udbm_plugin.data.images import list_images
from udbm_plugin.data.lmdb_builder import build_lmdb
from udbm_plugin.data.options import Backend, MixedSet, ScoredSet
from udbm_plugin.data.randomness import spread
from udbm_plugin.data.sources import Pair, Source, SourceSpec
from udbm_plugin.errors import UdbmError
from udbm_plugin.networks.spec import ModelSpec


@dataclass(frozen=True)
class NamedSet:
    name: str
    spec: SourceSpec
    scored: ScoredSet | None = None
    """None for a training task."""

    @property
    def absent(self) -> bool:
        return self.scored is not None and self.scored.absent

    def pairs(self, model: ModelSpec, limit: int | None) -> Iterator[Pair]:
        assert self.scored is not None
        entry = self.scored.for_model(model.equalize, model.white_levels)
        source = Source(entry.source(entry))
        return map(source.whole, spread(len(source), limit or self.scored.max_images))


def named_sets(options: CommonOptions, as_lmdb: bool = False) -> Iterator[NamedSet]:
    for entry in options.datasets.values():
        if as_lmdb and isinstance(entry, MixedSet | ScoredSet):
            entry = entry.model_copy(update={"io_backend": Backend(type="lmdb", root=entry.io_backend.root)})
        if isinstance(entry, MixedSet):
            yield from (NamedSet(f"train {name}", spec) for name, spec in entry.sources().items())
        elif isinstance(entry, ScoredSet):
            yield NamedSet(entry.name, entry.source(entry), entry)
        else:
            print(f"Left out: the set {entry.name} is a {entry.type}, not an AiODataset.", file=sys.stderr)


def sets_in(files: Sequence[Path], overrides: Sequence[str], as_lmdb: bool = False) -> list[NamedSet]:
    """The sets of all files. One that several of them name appears once."""
    unique: dict[tuple[str, str], NamedSet] = {}
    for file in files:
        for found in named_sets(load_options(file, overrides), as_lmdb):
            unique.setdefault((found.name, repr(found.spec.locations)), found)
    if not unique:
        raise UdbmError(f"{', '.join(map(str, files))} names no AiODataset, and only those can be checked or packed.")
    return list(unique.values())


def build_lmdbs(files: Sequence[Path], overrides: Sequence[str] = ()) -> Iterator[tuple[Path, str]]:
    """Build one LMDB for each folder that the files name. Yields each with what happened to it."""
    folders = {}
    for found in sets_in(files, overrides, as_lmdb=True):
        if found.absent:
            yield found.spec.locations[0].folder, "missing"
            continue
        for location in found.spec.locations:
            location.require()
            if location.lmdb not in (None, location.folder) and location.folder.is_dir():
                folders[location.lmdb] = location.folder
    for target, folder in folders.items():
        assert target is not None
        names = list_images(folder)
        if not names and not target.exists():
            raise UdbmError(f"{folder} holds no images. Put them there, or fix the path.")
        yield target, f"built, {len(names):,} images" if names and build_lmdb(folder, names, target) else "kept"
