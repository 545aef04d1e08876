"""Score tables, and their text, Markdown, LaTeX and CSV forms."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from udbm_plugin.evaluation.scores import Row, SetScores, Side, csv_text, rows


@dataclass(frozen=True)
class Cell:
    value: float | None = None
    text: str = ""
    best: bool = False
    seeds: int = 1
    spread: float | None = None
    """The standard deviation over them."""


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


def digits(metric: str, value: float) -> int:
    return 2 if "psnr" in metric.lower() or abs(value) >= 10 else 4


def cell_of(row: Row, metric: str, side: Side) -> Cell:
    if row.missing:
        return Cell(text="missing" if row.kind == "set" else "incomplete")
    value = row.mean(metric, side)
    if value is None:
        return Cell(text="n/a")
    mark = "*" if side == "input" and any(scores.equalized for scores in row.sets) else ""
    return Cell(value, f"{value:.{digits(metric, value)}f}{mark}")


def missing_notes(sets: Sequence[SetScores], owner: str = "") -> list[str]:
    missing = [scores.name for scores in sets if scores.missing]
    return [f"Missing{owner}, so left out with every mean that needs them: {', '.join(missing)}."] if missing else []


EQUALIZED = "* includes the score of an equalised input, which is what the network was given."


def run_table(sets: Sequence[SetScores], metrics: Sequence[str]) -> Table:
    """One run, with the input's score beside each of the output's."""
    sides: tuple[Side, Side] = ("input", "output")
    lines = [
        (
            row,
            [
                Cell(text=f"{sum(len(s.images) for s in row.sets):,}"),
                *(cell_of(row, m, s) for m in metrics for s in sides),
            ],
        )
        for row in rows(sets)
    ]
    header = ["set", "images", *(title for metric in metrics for title in (f"input {metric}", metric))]
    return Table(header, lines, [EQUALIZED] * any(scores.equalized for scores in sets) + missing_notes(sets))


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
    "±": r"$\pm$",
}


def as_latex(table: Table) -> str:
    def escape(text: str) -> str:
        return "".join(_LATEX.get(char, char) for char in " ".join(text.split()))

    header, *body = (" & ".join(line) + r" \\" for line in table.strings(escape, r"\textbf{{{}}}"))
    begin = rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}"
    notes = (f"\n{escape(note)}" for note in table.notes)
    return "\n".join([begin, r"\hline", header, r"\hline", *body, r"\hline", r"\end{tabular}", *notes, ""])


def as_csv(table: Table) -> str:
    spreads = [column for column, cell in enumerate(table.lines[0][1]) if cell.seeds > 1]
    body = (
        [
            row.label,
            *(cell.text if cell.value is None else cell.value for cell in cells),
            any("*" in cell.text for cell in cells),
            " ".join(table.differences),
            *(cells[column].spread for column in spreads),
        ]
        for row, cells in table.lines
    )
    more = ["input equalized", "how the runs differ", *(f"{table.header[column + 1]} sd" for column in spreads)]
    return csv_text([[*table.header, *more], *body])
