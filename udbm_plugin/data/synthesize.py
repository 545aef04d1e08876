"""Writing a synthetic paired set to disk."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from tqdm import tqdm

from udbm_plugin import locks
from udbm_plugin.data.degradations import DEFAULT_SIGMAS, parse_kinds
from udbm_plugin.data.images import png_names, write_image
from udbm_plugin.data.parallel import in_order
from udbm_plugin.data.randomness import seed_for
from udbm_plugin.data.sources import Source, SourceSpec
from udbm_plugin.data.stores import Location
from udbm_plugin.errors import UdbmError


def synthesize(
    clean: Path, output: Path, degrade: str, copies: int = 1, seed: int = 0, sigmas: Sequence[float] = DEFAULT_SIGMAS
) -> int:
    """Write `output/target` and `output/input`, and return the number of inputs."""
    parse_kinds(degrade)
    for side in ("input", "target"):
        if (output / side).exists():
            raise UdbmError(f"{output / side} already exists. Choose a new folder, or delete that one.")
    source = Source(SourceSpec(gt=Location.parse(clean), degrade=degrade, sigmas=sigmas))
    names = png_names([source.name(index) for index in range(len(source))])
    partial = output / ".udbm-partial"

    def write(index: int) -> None:
        for copy in range(copies):
            lq, gt = source.whole(index, seed_for(seed, copy) if copy else seed)
            # Copies go into numbered folders, as a suffix could be mistaken for part of another photo's name.
            folder = f"{copy + 1}" if copies > 1 else ""
            assert gt is not None
            write_image(partial / "input" / folder / names[index], lq)
            write_image(partial / "target" / folder / names[index], gt)

    with locks.claimed(partial):  # the set appears only when it is whole
        shutil.rmtree(partial, ignore_errors=True)
        try:
            for _ in tqdm(in_order(write, range(len(source))), total=len(source), unit="photo", disable=None):
                pass
            for side in ("target", "input"):
                (partial / side).rename(output / side)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
    return len(source) * copies
