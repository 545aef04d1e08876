"""Tables that set methods side by side. Their runs list the same sets and metrics."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean, stdev

from udbm_plugin.errors import UdbmError
from udbm_plugin.evaluation import published
from udbm_plugin.evaluation.methods import Method, paired_gain
from udbm_plugin.evaluation.scores import Row, RunScores, rows
from udbm_plugin.evaluation.tables import EQUALIZED, Cell, Table, cell_of, digits, missing_notes

_SPREAD = "± is the standard deviation between the seeds."
_INTERVAL = (
    "Mean gains over {}, with 95% paired intervals (Student's t) over a set's images. Above 0 is better, "
    "and bold ones exclude 0. "
    "Seeds are averaged first, so an interval does not cover the spread between them."
)


def _over_seeds(seeds: Sequence[Row], metric: str) -> Cell:
    cells = [cell_of(row, metric, "output") for row in seeds]
    values = [cell.value for cell in cells if cell.value is not None]
    if len(cells) == 1 or len(values) < len(cells) or not all(map(math.isfinite, values)):
        worst = next((cell for cell in cells if cell.value is None), None) or max(cells, key=lambda c: c.value or 0)
        return replace(worst, seeds=len(cells))
    mean, spread, places = fmean(values), stdev(values), digits(metric, values[0])
    return Cell(mean, f"{mean:.{places}f} ± {spread:.{places}f}", seeds=len(cells), spread=spread)


def comparison_table(methods: Sequence[Method], with_published: bool = False) -> Table:
    """The input is unequalised if any run's is."""
    runs = [run for method in methods for run in method.runs]
    by_method = [list(zip(*(rows(run.sets) for run in method.runs), strict=True)) for method in methods]
    lines = []
    for same in zip(*by_method, strict=True):
        every = [row for seeds in same for row in seeds]
        plainest, cells = min(every, key=lambda row: (len(row.missing), sum(s.equalized for s in row.sets))), []
        for metric, settings in runs[0].metrics.items():
            outputs = [_over_seeds(seeds, metric) for seeds in same]
            values = [cell.value for cell in outputs if cell.value is not None]
            best = (min if settings.get("better") == "lower" else max)(values) if len(values) > 1 else None
            cells.append(cell_of(plainest, metric, "input"))
            cells += [replace(cell, best=best is not None and cell.value == best) for cell in outputs]
        lines.append((plainest, cells))
    names = ("input", *(method.label for method in methods))
    header = ["set", *(f"{name} {metric}" for metric in runs[0].metrics for name in names)]
    notes = [EQUALIZED] * any("*" in cell.text for _, cells in lines for cell in cells)
    notes += [_SPREAD] * (len(runs) > len(methods))
    notes += ["A + marks a self-ensemble over eight flips and turns."] * any(r.sampling.get("ensemble") for r in runs)
    notes += [note for run in runs for note in missing_notes(run.sets, f" from {run.name}")]
    differences = list(_differences(runs))
    table = Table(header, lines, differences + notes, differences)
    return _with_table_1(table, published.table_1_metric(runs[0])) if with_published else table


def _with_table_1(table: Table, metric: str) -> Table:
    columns = [published.table_1_column(row) for row, _ in table.lines]
    if all(column is None for column in columns):
        raise UdbmError(
            "No task of Table 1 is complete in these runs, so its figures would not be comparable. "
            "`udbm data check` shows each set's count beside the published one."
        )
    lines = [
        (row, cells + [Cell() if at is None else Cell(f[at], f"{f[at]:.2f}") for f in published.TABLE_1.values()])
        for (row, cells), at in zip(table.lines, columns, strict=True)
    ]
    header = table.header + [f"{name} (published) {metric}" for name in published.TABLE_1]
    return Table(header, lines, [*table.notes, published.SOURCE], [*table.differences, published.SOURCE])


def gain_table(methods: Sequence[Method], baseline: Method) -> tuple[Table, list[list[object]]]:
    """Each other method's gain in each set, as a table and as the lines of a CSV file."""
    others, first = [method for method in methods if method is not baseline], baseline.runs[0]
    columns = [(method, metric) for metric in first.metrics for method in others]
    lines, records = [], [list[object](["set", "method", "baseline", "metric", "images", "gain", "low", "high"])]
    for position, scores in enumerate(first.sets):
        names, cells = [image.name for image in scores.images], []
        for method, metric in columns:
            ours, theirs = (side.per_image(position, metric, names) for side in (method, baseline))
            sign = -1 if first.metrics[metric].get("better") == "lower" else 1
            if ours is None or theirs is None or (gain := paired_gain(sign * ours, sign * theirs)) is None:
                cells.append(Cell(text="n/a"))
                continue
            mean, low, high = (f"{value:+.{digits(metric, theirs.mean())}f}" for value in gain)
            cells.append(Cell(gain.mean, f"{mean} ({low} to {high})", best=gain.low > 0 or gain.high < 0))
            records.append([scores.name, method.label, baseline.label, metric, len(names), *gain])
        lines.append((Row("set", scores.name, [scores]), cells))
    header = ["gain in", *(f"{method.label} {metric}" for method, metric in columns)]
    return Table(header, lines, [_INTERVAL.format(baseline.label)]), records


def _differences(every: Sequence[RunScores]) -> Iterator[str]:
    """All that sets the runs apart, other than their weights. Finished images have no settings of ours."""
    runs = [run for run in every if run.sampling]
    settings = [
        {
            "ensemble": False,
            **run.sampling,
            "using raw weights, not the EMA": run.weights.get("key") == "params",
            "using the estimator alone": run.weights.get("stage") in ("estimator", "cap"),
        }
        for run in runs
    ]
    for key in dict.fromkeys(key for found in settings for key in found):
        values = [found.get(key, "not set") for found in settings]
        if any(value != values[0] for value in values):
            each = (f"{value} for {run.name}" for run, value in zip(runs, values, strict=True))
            yield f"The runs differ in {key}: {', '.join(each)}."
    for same in zip(*(run.sets for run in every), strict=True):
        present = [(run.name, scores) for run, scores in zip(every, same, strict=True) if not scores.missing]
        kinds = {scores.equalized: scores for _, scores in present}
        if len(kinds) == 2:
            names = ", ".join(name for name, scores in present if scores.equalized)
            effects = [
                f"{metric} from {before:.4g} to {after:.4g}"
                for metric in every[0].metrics
                if (before := kinds[False].mean(metric, "input")) and (after := kinds[True].mean(metric, "input"))
            ]
            effect = f" That alone takes the input's {', and '.join(effects)}." if effects else ""
            yield f"{same[0].name} was equalised only for {names}.{effect}"
    for note in dict.fromkeys(note for run in every for note in run.notes):
        yield f"{', '.join(run.name for run in every if note in run.notes)}: {note}"
