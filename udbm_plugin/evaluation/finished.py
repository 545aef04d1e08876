"""Another method's finished images, which stand in for a model so that our validator scores them."""

from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch

from udbm_plugin.data.depth import stretch
from udbm_plugin.data.images import decode_deep, list_images, read_file, to_tensor
from udbm_plugin.data.pairing import pair_names
from udbm_plugin.data.sources import Source
from udbm_plugin.errors import UdbmError, some

Align = Literal["centre", "top-left"]


def _result_names(source: Source, rows: list[int], folder: Path) -> dict[str, str]:
    """Each input's result, which may be named after the input or after its target."""
    results, names = list_images(folder), [source.name(row) for row in rows]
    keys = [names]
    if source.targets is not None:
        keys.append([source.targets.names[source.rows[row, 1]] for row in rows])
    best: dict[int, int] = {}
    for wanted in keys:
        pairs = pair_names(wanted, results).pairs, [pair[::-1] for pair in pair_names(results, wanted).pairs]
        for found in pairs:  # a result's name may extend its input's, as with a suffix
            if len(best) < len(found) == len(dict(found)) == len({result for _, result in found}):
                best = dict(found)
    if lacking := [name for position, name in enumerate(names) if position not in best]:
        raise UdbmError(
            f"{folder} has no single result for {len(lacking):,} of {len(names):,} images: {some(lacking)}. "
            "Give one for each, named like its input."
        )
    return {names[position]: results[result] for position, result in best.items()}


class FinishedResults:
    """Of one set."""

    device = torch.device("cpu")

    def __init__(self, source: Source, rows: list[int], folder: Path, align: Align | None) -> None:
        self.source, self.folder, self.align = source, folder, align
        self.names = _result_names(source, rows, folder)
        self.aligned = 0

    def feed_data(self, data: dict[str, Any]) -> None:
        self.path, self.size = self.folder / self.names[data["name"][0]], tuple(data["lq"].shape[2:])
        self.deep = "white" in data

    def test(self) -> None:
        image = decode_deep(read_file(self.path), self.path)
        if image.dtype == np.uint16 and self.deep:
            if image.max() > self.source.white:
                raise UdbmError(f"Its result {self.path} goes above {self.source.white:,}. Save it in the set's range.")
            image = stretch(image, self.source.white, self.path)
        if image.shape[:2] != self.size and self.align is None:
            raise UdbmError(
                f"Its result {self.path} is {image.shape[1]}×{image.shape[0]}, not {self.size[1]}×{self.size[0]}. "
                "If the method cropped or padded it, score the shared part with --align centre or --align top-left."
            )
        self.aligned += image.shape[:2] != self.size
        shared = tuple(map(min, image.shape[:2], self.size))
        self.result, self.region = to_tensor(image[self._part(image.shape[:2], shared)]), self._part(self.size, shared)

    def _part(self, size: tuple[int, ...], shared: tuple[int, ...]) -> tuple[slice, ...]:
        starts = [(side - kept) // 2 * (self.align == "centre") for side, kept in zip(size, shared, strict=True)]
        return tuple(slice(start, start + kept) for start, kept in zip(starts, shared, strict=True))

    def get_current_visuals(self) -> dict[str, Any]:
        return {"result": self.result[None], "region": self.region}
