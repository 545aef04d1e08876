"""Scores against the number of steps (Tables 10 and 11), and the end-point alignment test (Eq. 109)."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from udbm_plugin.data.images import FULL_RANGE, to_tensor
from udbm_plugin.data.sources import Pair
from udbm_plugin.evaluation.analysis import Analysis, new_figure, plain, render, require_bridge
from udbm_plugin.evaluation.scorer import Scorer
from udbm_plugin.inference.restorer import Restorer


def alignment(lq: np.ndarray, result: np.ndarray, target: np.ndarray) -> float:
    """The cosine between the change that was made and the change that was needed."""
    made, needed = ((image.astype(np.float64) - lq).ravel() for image in (result, target))
    return float(made @ needed / max(np.linalg.norm(made) * np.linalg.norm(needed), 1e-12))


def analyze_steps(
    restorer: Restorer, sets: Mapping[str, Iterable[Pair]], scorer: Scorer, counts: Sequence[int], **settings: Any
) -> Analysis:
    require_bridge(restorer)
    rows: list[dict[str, Any]] = []
    for name, pairs in sets.items():
        found: dict[int, list[dict[str, float]]] = {steps: [] for steps in sorted(counts)}
        for pair in pairs:
            white = None if (pair.lq if pair.gt is None else pair.gt).dtype == np.uint8 else FULL_RANGE
            lq = scorer.levels(image := to_tensor(pair.lq), white, exact=True)
            gt = None if pair.gt is None else scorer.levels(to_tensor(pair.gt), white, exact=True)
            for steps, scores in found.items():
                result = scorer.levels(restorer(image, steps=steps, equalize=False, **settings), white)
                more = {} if gt is None else {"alignment": alignment(lq, result, gt)}
                scores.append(scorer(result, gt, None) | more)
        for steps, scores in found.items():
            rows.append({"set": name, "steps": steps, **{key: fmean(s[key] for s in scores) for key in scores[0]}})
    metrics = list(dict.fromkeys(key for row in rows for key in row))[2:]
    if not metrics:
        return Analysis(rows)
    figure, (axes,) = new_figure(1, len(metrics), 4.4)
    for axis, metric in zip(axes, metrics, strict=True):
        for colour, name in enumerate(sets):
            points = [(row["steps"], row[metric]) for row in rows if row["set"] == name and metric in row]
            if points:
                axis.plot(*zip(*points, strict=True), marker="o", color=f"C{colour}", label=plain(name))
        axis.set(title=plain(metric), xlabel="steps", xticks=counts)
    axes[0].legend(fontsize="small")
    return Analysis(rows, render(figure))
