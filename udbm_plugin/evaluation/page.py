"""report.html: the tables, and a viewer of each image's scores and crops. page.html is its template."""

import base64
import gzip
import json
import math
from collections.abc import Callable, Iterator, Sequence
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
_ROLES = ("input", "result", "target")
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


def _crops(method: Method, position: int) -> Callable[[str], dict[str, Path]]:
    """Finds an image's crops by role, in the first of the method's runs that kept them."""
    sets = [run.sets[position] for run in method.runs]
    places = [{image.name: index for index, image in enumerate(scores.images)} for scores in sets]

    def find(name: str) -> dict[str, Path]:
        for scores, place, folder in zip(sets, places, method.folders, strict=True):
            paths = {role: samples.sample_path(folder, scores.name, place.get(name, -1), role) for role in _ROLES}
            if paths["result"].is_file():
                return {role: path for role, path in paths.items() if path.is_file()}
        return {}

    return find


def _pictures(by_method: Sequence[dict[str, Path]]) -> dict[str, np.ndarray]:
    """Of one image, keyed like `result 2`. A method's input and target are left out if they are the first one's."""
    pictures: dict[str, np.ndarray] = {}
    for number, paths in enumerate(by_method, 1):
        own = {role: read_image(path) for role, path in paths.items()}
        if "target" in own and own["target"].shape == own["result"].shape:
            own["error"] = error_map(own["result"], own["target"])
        for role, image in own.items():
            if role in ("result", "error") or not np.array_equal(pictures.setdefault(role, image), image):
                pictures[f"{role} {number}"] = image
    return pictures


def _set_data(methods: Sequence[Method], position: int) -> tuple[dict[str, Any], list[Crop]]:
    """One set's scores by image, and the crops of its evenly spaced images and of each method's best and worst."""
    sets = [run.sets[position] for method in methods for run in method.runs]
    scores = min(sets, key=lambda found: (found.missing, found.equalized))
    names, columns = [image.name for image in scores.images], {}
    for metric in methods[0].runs[0].metrics:
        if None not in (inputs := [image.input.get(metric) for image in scores.images]):
            values = [inputs, *(method.per_image(position, metric, names) for method in methods)]
            columns[metric] = [_numbers(column, metric) for column in values]
    finders = [_crops(method, position) for method in methods]
    shown, (before, *afters) = set(samples.evenly_spaced(len(names))), next(iter(columns.values()), [None])
    for find, after in zip(finders, afters, strict=False):
        pairs = enumerate(zip(before or (), after or (), strict=False))
        ranked = [index for _, index in sorted((b - a, i) for i, (a, b) in pairs if a is not None and b is not None)]
        for order in (ranked[:50], ranked[:-51:-1]):
            shown.update([index for index in order if find(names[index])][:1])
    urls: dict[int, dict[str, str]] = {index: {} for index in sorted(shown)}
    crops = [(urls[i], *picture) for i in urls for picture in _pictures([find(names[i]) for find in finders]).items()]
    equalized = [scores.equalized, *(method.runs[0].sets[position].equalized for method in methods)]
    return {"name": scores.name, "images": names, "scores": columns, "equalized": equalized, "pictures": urls}, crops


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
