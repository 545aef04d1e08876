"""Several test runs side by side."""

import base64
import json
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from html import escape
from pathlib import Path, PureWindowsPath

import numpy as np

from udbm_plugin.data.images import encode, read_image
from udbm_plugin.data.randomness import spread
from udbm_plugin.errors import UdbmError, some
from udbm_plugin.evaluation import tables
from udbm_plugin.evaluation.pictures import error_map
from udbm_plugin.evaluation.scores import SCORES_FILE, ImageScores, RunScores, SetScores, read_scores
from udbm_plugin.files import write_text

SAMPLES_PER_SET = 3
SAMPLE_SIZE = 256

_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; margin: 2rem; color: #1a1a1a; background: #fff }
.wide { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .3rem .7rem; text-align: right; border-bottom: 1px solid #ddd }
th:first-child, td:first-child { text-align: left; white-space: nowrap }
tr.task, tr.overall { background: #f2f4f7 }
.sample { display: flex; gap: 6px; overflow-x: auto }
figure { margin: 0; width: min-content; min-width: 8rem } img { display: block; margin-bottom: 4px }
figcaption, li { overflow-wrap: anywhere }
"""


def sample_path(folder: Path, set_name: str, index: int, role: str) -> Path:
    """Where test.py keeps a crop of an image's input, result or target."""
    return folder / "samples" / set_name / f"{index}_{role}.png"


def _difference(first: SetScores, second: SetScores) -> str | None:
    """Why these are not scores of the same images."""
    ours, theirs = ({image.name: image for image in scores.images} for scores in (first, second))
    if names := sorted(ours.keys() ^ theirs.keys()):
        return f"only one has {some(names, 3)}"
    if first.recipe != second.recipe:
        return f"{first.recipe} against {second.recipe}"

    def differ(a: ImageScores, b: ImageScores) -> bool:
        if a.digest and b.digest and "degrade" not in first.recipe:
            return a.digest != b.digest
        # Format 1 has no digests, and those of a synthetic set do not cover its inputs. The inputs' scores do.
        shared = a.input.keys() & b.input.keys() if first.equalized == second.equalized else ()
        same_scores = all(math.isclose(a.input[key], b.input[key], rel_tol=2e-3, abs_tol=1e-3) for key in shared)
        return not same_scores or bool(a.digest and b.digest and a.digest != b.digest)

    names = [name for name in ours if differ(ours[name], theirs[name])]
    return f"other pictures are named {some(names, 3)}" if names else None


def _align(runs: list[RunScores]) -> list[RunScores]:
    """Give every run the same list of sets, and refuse scores that cannot be compared."""
    first: dict[str, tuple[RunScores, SetScores]] = {}
    for run in runs:
        if run.metrics != runs[0].metrics:
            raise UdbmError(
                f"{runs[0].name} and {run.name} use different protocols: {json.dumps(runs[0].metrics)} against "
                f"{json.dumps(run.metrics)}. Score them with the same val.metrics."
            )
        for scores in run.sets:
            if scores.name not in first or first[scores.name][1].missing:
                first[scores.name] = run, scores
            owner, other = first[scores.name]
            if not scores.missing and (difference := _difference(other, scores)):
                raise UdbmError(
                    f"{owner.name} and {run.name} were scored on different versions of {scores.name}: {difference}. "
                    "Score them on the same data."
                )
    aligned = []
    for run in runs:
        own = {scores.name: scores for scores in run.sets}
        sets = [
            own.get(name, SetScores(name=name, task="", missing=True)).model_copy(update={"task": scores.task})
            for name, (_, scores) in first.items()
        ]
        aligned.append(run.model_copy(update={"sets": sets}))
    return aligned


def write_report(paths: Sequence[Path], output: Path) -> tables.Table:
    """Write report.md, .tex, .csv and .html for the results folders, or score files, in `paths`."""
    files = [path / SCORES_FILE if path.is_dir() else path for path in paths]
    runs = [read_scores(file) for file in files]
    names = Counter(run.name for run in runs)
    for number, run in enumerate(runs, 1):
        if names[run.name] > 1:
            run.name += f" ({number})"
    runs = _align(runs)
    table = tables.comparison_table(runs)
    page = "\n".join(_page(table, runs, [file.parent for file in files]))
    write_text(output / "report.md", tables.as_markdown(table))
    write_text(output / "report.tex", tables.as_latex(table))
    write_text(output / "report.csv", tables.as_csv(table), "utf-8-sig")
    write_text(output / "report.html", page)
    return table


def _page(table: tables.Table, runs: list[RunScores], folders: list[Path]) -> Iterator[str]:
    yield '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
    yield f"<title>Restoration scores</title><style>{_STYLE}</style><h1>Restoration scores</h1>"
    yield '<div class="wide"><table>'
    header, *body = table.strings(escape, "<b>{}</b>")
    yield f"<tr><th>{'<th>'.join(header)}"
    for (row, _), cells in zip(table.lines, body, strict=True):
        yield f'<tr class="{row.kind}"><td>{"<td>".join(cells)}'
    yield "</table></div>"
    yield from (f"<p>{escape(note)}</p>" for note in table.notes)
    yield f"<h2>Method</h2><ul><li>Metrics: {escape(json.dumps(runs[0].metrics))}"
    for run in runs:
        weights = {**run.weights, "path": PureWindowsPath(run.weights["path"]).name}  # the page gets shared
        details = ", ".join(f"{key} {value}" for key, value in {**weights, **run.sampling}.items())
        yield f"<li><b>{escape(run.name)}</b>: {escape(details)}, udbm_plugin {escape(run.version)}"
    yield "</ul><h2>Samples</h2><p>Centre crops. Below each is its error against the target: brighter is worse.</p>"
    for same in zip(*(run.sets for run in runs), strict=True):
        present = [(run, scores, at) for run, scores, at in zip(runs, same, folders, strict=True) if not scores.missing]
        if present:
            yield from _samples(present)


def _samples(present: list[tuple[RunScores, SetScores, Path]]) -> Iterator[str]:
    _, scores, folder = present[0]
    for index in spread(len(scores.images), SAMPLES_PER_SET):
        target = sample_path(folder, scores.name, index, "target")
        columns = [
            ("equalised input" if scores.equalized else "input", sample_path(folder, scores.name, index, "input"))
        ]
        columns += [(run.name, sample_path(at, scores.name, index, "result")) for run, _, at in present]
        yield f'<h3>{escape(scores.name)}: {escape(scores.images[index].name)}</h3><div class="sample">'
        for caption, path in [*columns, ("target", target)]:
            if path.is_file():
                images = [read_image(path)]
                if path != target and target.is_file() and (truth := read_image(target)).shape == images[0].shape:
                    images.append(error_map(images[0], truth))
                yield f"<figure><figcaption>{escape(caption)}</figcaption>{''.join(map(_img, images))}</figure>"
        yield "</div>"


def _img(image: np.ndarray) -> str:
    return f'<img alt="" src="data:image/png;base64,{base64.b64encode(encode(image)).decode()}">'
