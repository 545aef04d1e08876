"""Score tables, and their text, Markdown, LaTeX and CSV forms."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from udbm_plugin.evaluation.scores import Row, RunScores, SetScores, Side, csv_text, rows


@dataclass(frozen=True)
class Cell:
    value: float | None = None
    text: str = ""
    best: bool = False


@dataclass(frozen=True)
class Table:
    header: list[str]
    lines: list[tuple[Row, list[Cell]]]
    notes: list[str]
    differences: Sequence[str] = ()
    """Those of the notes that say how the runs differ."""

    def strings(self, escape: Callable[[str], str] = str, bold: str = "{}") -> list[list[str]]:
        body = (
            [escape(row.label), *((bold if cell.best else "{}").format(escape(cell.text)) for cell in cells)]
            for row, cells in self.lines
        )
        return [[escape(title) for title in self.header], *body]


def _cell(row: Row, metric: str, side: Side) -> Cell:
    if row.missing:
        return Cell(text="missing" if row.kind == "set" else "incomplete")
    value = row.mean(metric, side)
    if value is None:
        return Cell(text="n/a")
    mark = "*" if side == "input" and any(scores.equalized for scores in row.sets) else ""
    return Cell(value, f"{value:.{2 if 'psnr' in metric.lower() or abs(value) >= 10 else 4}f}{mark}")


def _notes(sets: Sequence[SetScores], owner: str = "") -> list[str]:
    missing = [scores.name for scores in sets if scores.missing]
    return [f"Missing{owner}, so left out with every mean that needs them: {', '.join(missing)}."] if missing else []


_EQUALIZED = "* includes the score of an equalised input, which is what the network was given."


def run_table(sets: Sequence[SetScores], metrics: Sequence[str]) -> Table:
    """One run, with the input's score beside each of the output's."""
    sides: tuple[Side, Side] = ("input", "output")
    lines = [
        (
            row,
            [
                Cell(text=f"{sum(len(s.images) for s in row.sets):,}"),
                *(_cell(row, m, s) for m in metrics for s in sides),
            ],
        )
        for row in rows(sets)
    ]
    header = ["set", "images", *(title for metric in metrics for title in (f"input {metric}", metric))]
    return Table(header, lines, [_EQUALIZED] * any(scores.equalized for scores in sets) + _notes(sets))


def comparison_table(runs: Sequence[RunScores]) -> Table:
    """Runs that list the same sets and metrics, side by side. The input is unequalised if any run's is."""
    lines = []
    for same in zip(*(rows(run.sets) for run in runs), strict=True):
        cells = []
        for metric, settings in runs[0].metrics.items():
            outputs = [_cell(row, metric, "output") for row in same]
            values = [cell.value for cell in outputs if cell.value is not None]
            best = (min if settings.get("better") == "lower" else max)(values) if len(values) > 1 else None
            plainest = min(same, key=lambda row: (bool(row.missing), sum(scores.equalized for scores in row.sets)))
            cells.append(_cell(plainest, metric, "input"))
            cells += [Cell(cell.value, cell.text, best is not None and cell.value == best) for cell in outputs]
        lines.append((same[0], cells))
    header = ["set", *(f"{name} {metric}" for metric in runs[0].metrics for name in ("input", *(r.name for r in runs)))]
    notes = [_EQUALIZED] * any("*" in cell.text for _, cells in lines for cell in cells)
    notes += [note for run in runs for note in _notes(run.sets, f" from {run.name}")]
    differences = list(_differences(runs))
    return Table(header, lines, differences + notes, differences)


def _differences(runs: Sequence[RunScores]) -> Iterator[str]:
    """All that sets the runs apart, other than their weights."""
    settings = [
        {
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
    for same in zip(*(run.sets for run in runs), strict=True):
        present = [(run.name, scores) for run, scores in zip(runs, same, strict=True) if not scores.missing]
        kinds = {scores.equalized: scores for _, scores in present}
        if len(kinds) == 2:
            names = ", ".join(name for name, scores in present if scores.equalized)
            effects = [
                f"{metric} from {before:.4g} to {after:.4g}"
                for metric in runs[0].metrics
                if (before := kinds[False].mean(metric, "input")) and (after := kinds[True].mean(metric, "input"))
            ]
            effect = f" That alone takes the input's {', and '.join(effects)}." if effects else ""
            yield f"{same[0].name} was equalised only for {names}.{effect}"


def align(lines: Sequence[Sequence[str]]) -> str:
    """Plain columns: the first to the left and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])]).rstrip() for line in lines
    )


def as_text(table: Table) -> str:
    return "\n".join([align(table.strings()), *table.notes])


def as_markdown(table: Table) -> str:
    def escape(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&~$!#@:])", r"\\\1", " ".join(text.split()))

    header, *body = table.strings(escape, "**{}**")
    lines = [header, [":--", *["--:"] * (len(header) - 1)], *body]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) + "".join(f"\n{escape(n)}\n" for n in table.notes)


_LATEX = {char: "\\" + char for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
}


def as_latex(table: Table) -> str:
    def escape(text: str) -> str:
        return "".join(_LATEX.get(char, char) for char in " ".join(text.split()))

    header, *body = (" & ".join(line) + r" \\" for line in table.strings(escape, r"\textbf{{{}}}"))
    begin = rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}"
    notes = (f"\n{escape(note)}" for note in table.notes)
    return "\n".join([begin, r"\hline", header, r"\hline", *body, r"\hline", r"\end{tabular}", *notes, ""])


def as_csv(table: Table) -> str:
    body = (
        [
            row.label,
            *(cell.text if cell.value is None else cell.value for cell in cells),
            any("*" in cell.text for cell in cells),
            " ".join(table.differences),
        ]
        for row, cells in table.lines
    )
    return csv_text([[*table.header, "input equalized", "how the runs differ"], *body])
