"""The paper's analyses. Each returns its numbers and a picture of them."""

import io
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from udbm_plugin.errors import UdbmError
from udbm_plugin.evaluation.scores import csv_text
from udbm_plugin.evaluation.tables import align
from udbm_plugin.files import write_bytes, write_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from udbm_plugin.inference.restorer import Restorer


@dataclass(frozen=True)
class Analysis:
    rows: list[dict[str, Any]]
    png: bytes | None = None

    def _lines(self) -> list[list[Any]]:
        header = list(dict.fromkeys(key for row in self.rows for key in row))
        return [header, *([row.get(key, "") for key in header] for row in self.rows)]

    def __str__(self) -> str:
        return align([[f"{v:.5g}" if isinstance(v, float) else str(v) for v in line] for line in self._lines()])

    def write(self, folder: Path, name: str) -> None:
        write_text(folder / f"{name}.csv", csv_text(self._lines()), "utf-8-sig")
        if self.png is not None:
            write_bytes(folder / f"{name}.png", self.png)


def new_figure(rows: int, columns: int, size: float = 3.6) -> tuple["Figure", Any]:
    from matplotlib.figure import Figure

    figure = Figure((size * columns, size * 0.9 * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False)


def plain(text: str) -> str:
    """A label that matplotlib will not take for maths, or hide."""
    return " " + text.replace("$", r"\$")


def render(figure: "Figure") -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110)
    return buffer.getvalue()


def require_bridge(restorer: "Restorer") -> None:
    if restorer.spec.stage != "bridge":
        raise UdbmError("This analysis needs a trained bridge, not a plain restorer or an estimator alone.")
