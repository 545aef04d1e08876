"""The runs of one method with several seeds, and the statistics that compare methods."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from udbm_plugin.errors import UdbmError
from udbm_plugin.evaluation.scores import RunScores

_SEED = re.compile(r"[-_ ]?(?<![a-z])seed[-_ ]?\d+", re.IGNORECASE)


@dataclass
class Method:
    name: str
    runs: list[RunScores]
    folders: list[Path]

    @property
    def label(self) -> str:
        """With a + for a self-ensemble, as papers mark it."""
        seeds = f" ({len(self.runs)} seeds)" if len(self.runs) > 1 else ""
        return self.name + "+" * bool(self.runs[0].sampling.get("ensemble")) + seeds

    def per_image(self, position: int, metric: str, names: Sequence[str]) -> np.ndarray | None:
        """The scores of these images of a set, each a mean over the seeds. None unless every seed has them."""
        sets = [run.sets[position] for run in self.runs]
        if any(scores.missing or scores.mean(metric) is None for scores in sets):
            return None
        by_name = ({image.name: image.output[metric] for image in scores.images} for scores in sets)
        return np.mean([[found[name] for name in names] for found in by_name], axis=0)

    def require_alike(self) -> None:
        settings = [{key: value for key, value in run.sampling.items() if key != "seed"} for run in self.runs]
        if any(found != settings[0] for found in settings) or any(
            len({scores.equalized for scores in same if not scores.missing}) > 1
            for same in zip(*(run.sets for run in self.runs), strict=True)
        ):
            raise UdbmError(f"The runs of {self.name} were tested with different settings. Make them separate methods.")
        identities = {(run.weights.get("sha256") or run.weights["path"], run.sampling.get("seed")) for run in self.runs}
        if len(identities) < len(self.runs):
            raise UdbmError(f"Two runs of {self.name} scored the same weights, so they are not two seeds. Remove one.")


def method_of(run: str) -> str | None:
    """udbm_seed1 and udbm_seed2 are runs of udbm."""
    return (_SEED.sub("", run).strip("-_ ") or None) if _SEED.search(run) else None


class Gain(NamedTuple):
    """A mean difference over the same images, with its 95% interval by Student's t."""

    mean: float
    low: float
    high: float


def paired_gain(scores: np.ndarray, baseline: np.ndarray) -> Gain | None:
    """None with one image, or with an infinite score."""
    from scipy.stats import t

    if len(scores) < 2 or not np.isfinite(np.stack([scores, baseline])).all():
        return None
    differences = scores - baseline
    margin = t.ppf(0.975, len(scores) - 1) * differences.std(ddof=1) / math.sqrt(len(scores))
    return Gain(*(float(differences.mean() + side * margin) for side in (0, -1, 1)))
