"""report.html: the tables, and a viewer of each image's scores and crops. page.html is its template."""

import base64
import gzip
import json
import math
from collections.abc import Iterator, Sequence
from html import escape
from pathlib import Path, PureWindowsPath
from typing import Any

import cv2
import numpy as np

from udbm_plugin.data.images import read_image
from udbm_plugin.evaluation import samples
from udbm_plugin.evaluation.methods import Method
from udbm_plugin.evaluation.pictures import centre_crop, error_map, heat_map
from udbm_plugin.evaluation.tables import Table, digits

_BYTES = 9_500_000
_LOOKS = ((256, 101), (256, 90), (192, 85), (160, 80), (128, 80), (96, 75))  # side and WebP quality; 101 is lossless
_TICKS = (0, 4, 16, 36, 64, 144, 255)
Crop = tuple[dict[str, str], str, np.ndarray]
"""A picture, with the dict and the key where it goes."""


def _url(image: np.ndarray, quality: int = 101) -> str:
    file = cv2.imencode(".webp", image[..., ::-1], [cv2.IMWRITE_WEBP_QUALITY, quality])[1]
    return f"data:image/webp;base64,{base64.b64encode(file).decode()}"


def _packed(data: object) -> str:
    return base64.b64encode(gzip.compress(json.dumps(data, separators=(",", ":")).encode(), 6, mtime=0)).decode()


def _numbers(values: Any, metric: str) -> list[float | None] | None:
    if values is None or None in list(values):
        return None
    return [round(float(v), digits(metric, v)) if math.isfinite(v) else None for v in values]


def _set_data(methods: Sequence[Method], position: int) -> tuple[dict[str, Any], list[Crop]]:
    """One set's scores by image, and the crops of its evenly spaced images and of each method's best and worst."""
    runs = [run for method in methods for run in method.runs]
    scores = min((run.sets[position] for run in runs), key=lambda found: (found.missing, found.equalized))
    names, columns = [image.name for image in scores.images], {}
    for metric in runs[0].metrics:
        inputs = [image.input.get(metric) for image in scores.images]
        values = [inputs, *(method.per_image(position, metric, names) for method in methods)]
        if None not in inputs:
            columns[metric] = [_numbers(column, metric) for column in values]

    def paths(index: int, role: str, owners: Sequence[Method]) -> list[Path]:
        """The plainest input comes first."""
        found = []
        for run, folder in (pair for owner in owners for pair in zip(owner.runs, owner.folders, strict=True)):
            own = run.sets[position]
            path = samples.sample_path(folder, own.name, places[id(run)].get(names[index], -1), role)
            found += [(own.equalized, path)] if path.is_file() else []
        return [path for _, path in sorted(found, key=lambda pair: pair[0])]

    places = {id(run): {image.name: at for at, image in enumerate(run.sets[position].images)} for run in runs}
    shown, (before, *afters) = set(samples.evenly_spaced(len(names))), next(iter(columns.values()), [None])
    for method, after in zip(methods, afters, strict=False):
        if before and after:
            gains = {
                i: b - a for i, (a, b) in enumerate(zip(before, after, strict=True)) if a is not None and b is not None
            }
            ranked = sorted(gains, key=gains.__getitem__)
            for order in (ranked[:50], ranked[:-51:-1]):
                shown.update([index for index in order if paths(index, "result", [method])][:1])
    pictures: dict[int, dict[str, str]] = {index: {} for index in sorted(shown)}
    crops: list[Crop] = []
    for index, urls in pictures.items():
        wanted = {"input": ("input", methods), "target": ("target", methods)}
        wanted |= {str(number): ("result", [method]) for number, method in enumerate(methods, 1)}
        images = {key: read_image(found[0]) for key, where in wanted.items() if (found := paths(index, *where))}
        for key, image in images.items():
            crops.append((urls, key, image))
            if key.isdigit() and image.shape == images.get("target", np.empty(0)).shape:
                crops.append((urls, f"error {key}", error_map(image, images["target"])))
    return {"name": scores.name, "images": names, "scores": columns, "pictures": pictures}, crops


def _embed(crops: list[Crop], room: int) -> None:
    """At the best size and quality that fit, judged first on a sample."""
    for side, quality in _LOOKS:
        for part in (crops[:: 1 + len(crops) // 23], crops):
            for urls, key, image in part:
                urls[key] = _url(centre_crop(image, side), quality)
            if sum(len(urls[key]) for urls, key, _ in part) * len(crops) > room * len(part) and side != _LOOKS[-1][0]:
                break
        else:
            return


def _table(table: Table) -> Iterator[str]:
    header, *body = table.strings(escape, "<b>{}</b>")
    yield f'<div class="wide"><table><tr><th>{"<th>".join(header)}'
    for (row, _), cells in zip(table.lines, body, strict=True):
        yield f'<tr class="{row.kind}"><td>{"<td>".join(cells)}'
    yield "</table></div>"
    yield from (f"<p>{escape(note)}</p>" for note in table.notes)


def _details(methods: Sequence[Method]) -> Iterator[str]:
    yield f"<li>Metrics: {escape(json.dumps(methods[0].runs[0].metrics))}"
    for run in (run for method in methods for run in method.runs):
        weights = {**run.weights, "path": PureWindowsPath(run.weights["path"]).name}  # the page gets shared
        details = ", ".join(f"{key} {value}" for key, value in {**weights, **run.sampling}.items())
        yield f"<li><b>{escape(run.name)}</b>: {escape(details)}, udbm_plugin {escape(run.version)}"


def page(tables: Sequence[Table], methods: Sequence[Method]) -> str:
    first = methods[0].runs[0]
    found = [_set_data(methods, position) for position in range(len(first.sets))]
    sets = [data for data, _ in found if data["images"]]
    pictures = [data.pop("pictures") for data in sets]
    lower = [name for name, settings in first.metrics.items() if settings.get("better") == "lower"]
    data = _packed({"methods": ["input", *(method.label for method in methods)], "lower": lower, "sets": sets})
    _embed([crop for _, crops in found for crop in crops], _BYTES - len(data))
    ticks = "".join(f'<span style="left:{100 * (tick / 255) ** 0.5:.1f}%">{tick}</span>' for tick in _TICKS)
    parts = {
        "tables": "\n".join(line for table in tables for line in _table(table)),
        "details": "\n".join(_details(methods)),
        "scale": f'<img alt="" src="{_url(heat_map(np.linspace(0, 1, 256)[None] ** 2))}">{ticks}',
        "data": data,
        "pictures": json.dumps(pictures),
    }
    pieces = Path(__file__).with_suffix(".html").read_text("utf-8").split("@@")
    return "".join(parts[piece] if number % 2 else piece for number, piece in enumerate(pieces))
