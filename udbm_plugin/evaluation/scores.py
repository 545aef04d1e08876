"""A test run's scores, their averages, and the files that hold them."""

import csv
import io
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict

from udbm_plugin import __version__
from udbm_plugin.errors import UdbmError
from udbm_plugin.files import write_text

FORMAT = 3
SCORES_FILE = "scores.json"
Side = Literal["output", "input"]


class _Record(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="strings")  # an exact image has an infinite PSNR


class ImageScores(_Record):
    name: str
    digest: str = ""
    """Of the stored input's and target's pixels. Format 1 has none."""
    output: dict[str, float]
    input: dict[str, float]


class SetScores(_Record):
    name: str
    task: str
    missing: bool = False
    equalized: bool = False
    """Whether the input, and so its score, is the equalised one."""
    recipe: dict[str, Any] = {}
    """Settings that change the set's images, such as a synthetic degradation."""
    images: list[ImageScores] = []

    def mean(self, metric: str, side: Side = "output") -> float | None:
        values = [getattr(image, side).get(metric) for image in self.images]
        return fmean(values) if values and None not in values else None


class RunScores(_Record):
    format: int = FORMAT
    version: str = __version__
    name: str
    weights: dict[str, str]
    sampling: dict[str, Any]
    metrics: dict[str, dict[str, Any]]
    """The protocol: each metric's registered type and settings."""
    notes: list[str] = []
    sets: list[SetScores]


class Row(NamedTuple):
    """A line of a table: a set, a task's mean, or the overall mean."""

    kind: Literal["set", "task", "overall"]
    label: str
    sets: list[SetScores]

    @property
    def missing(self) -> list[str]:
        return [scores.name for scores in self.sets if scores.missing]

    def mean(self, metric: str, side: Side = "output") -> float | None:
        """Unweighted over each task's sets, then over the tasks. None unless every set has the metric."""
        tasks = [[scores.mean(metric, side) for scores in sets] for sets in by_task(self.sets).values()]
        if not tasks or any(None in values for values in tasks):
            return None
        return fmean(fmean(value for value in values if value is not None) for values in tasks)


def by_task(sets: Iterable[SetScores]) -> dict[str, list[SetScores]]:
    tasks: dict[str, list[SetScores]] = {}
    for scores in sets:
        tasks.setdefault(scores.task, []).append(scores)
    return tasks


def rows(sets: Sequence[SetScores]) -> list[Row]:
    tasks = by_task(sets)
    result = []
    for task, members in tasks.items():
        result += [Row("set", scores.name, [scores]) for scores in members]
        if len(members) > 1:
            result.append(Row("task", f"{task} mean", members))
    return [*result, Row("overall", "overall mean", list(sets))] if len(tasks) > 1 else result


def csv_text(lines: Iterable[Sequence[object]]) -> str:
    """CSV in which no text can be taken for a spreadsheet formula."""
    text = io.StringIO()
    csv.writer(text).writerows(
        ["'" + cell if isinstance(cell, str) and cell.lstrip().startswith(tuple("=+-@")) else cell for cell in line]
        for line in lines
    )
    return text.getvalue()


def write_scores(run: RunScores, folder: Path) -> None:
    write_text(folder / SCORES_FILE, run.model_dump_json(indent=1))
    about = {
        "protocol": json.dumps({"metrics": run.metrics, "sampling": run.sampling}),
        **{f"weights_{key}": value for key, value in run.weights.items()},
        "version": run.version,
        "format": run.format,
        "notes": " ".join(run.notes),
    }
    header = ["task", "set", "image", *run.metrics, *(f"input_{name}" for name in run.metrics), "equalized", *about]
    lines = (
        [
            scores.task,
            scores.name,
            image.name,
            *(side.get(name) for side in (image.output, image.input) for name in run.metrics),
            scores.equalized,
            *about.values(),
        ]
        for scores in run.sets
        for image in scores.images
    )
    write_text(folder / "scores.csv", csv_text([header, *lines]), "utf-8-sig")


def read_scores(path: Path) -> RunScores:
    try:
        record = json.loads(path.read_bytes())
        if record["format"] <= FORMAT:
            return RunScores.model_validate(record)
    except OSError as error:
        raise UdbmError(f"Cannot read {path}: {error.strerror}. Give a results folder that test.py wrote.") from error
    except (ValueError, KeyError, TypeError) as error:
        raise UdbmError(f"{path} is damaged or is not a score file. Run test.py again.") from error
    raise UdbmError(f"{path} has format {record['format']}. Upgrade udbm_plugin to read it.")
