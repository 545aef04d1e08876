"""Which of two validations is better. They are compared only on images that both scored, in the same way."""

import json
import math
from collections.abc import Collection
from typing import Any, Literal

from udbm_plugin.evaluation.scores import ImageScores, Row, SetScores
from udbm_plugin.evaluation.validator import Validator


def record(sets: list[SetScores], validator: Validator, iteration: int) -> dict[str, Any] | None:
    """A validation's scores under the first metric. None if there are none, or if an image failed to restore."""
    metric, val = next(iter(validator.options.val.metrics), ""), validator.options.val
    scores = {
        json.dumps([found.task, found.name, found.recipe, found.equalized, image.name, image.digest]): image.output[
            metric
        ]
        for found in sets
        for image in found.images
        if metric in image.output
    }
    if not scores or any(found.missing and found.name not in validator.absent for found in sets):
        return None
    return {
        "metric": metric,
        "score": _mean(scores, _finite(scores)),
        "iter": iteration,
        "protocol": json.dumps([validator.scorer.protocol()[metric], val.sampling, val.precision], sort_keys=True),
        "lower_is_better": metric in validator.scorer.lower_is_better,
        "images": scores,
        "lost": sum(validator.lost.get(found.name, 0) for found in sets),
    }


def compare(new: dict[str, Any], old: dict[str, Any]) -> Literal["better", "worse", "incomparable"]:
    if new["protocol"] != old.get("protocol"):
        return "incomparable"
    shared = new["images"].keys() & old["images"].keys()
    if 2 * len(shared) < max(len(new["images"]), len(old["images"])):
        return "worse" if new["lost"] > old["lost"] else "incomparable"
    shared = (shared & _finite(new["images"]) & _finite(old["images"])) or shared
    gain = _mean(new["images"], shared) - _mean(old["images"], shared)
    return "better" if (-gain if new["lower_is_better"] else gain) > 0 else "worse"


def _finite(scores: dict[str, float]) -> set[str]:
    """One exact image has an infinite PSNR, which would hide all the others."""
    return {image for image, score in scores.items() if math.isfinite(score)} or set(scores)


def _mean(scores: dict[str, float], images: Collection[str]) -> float:
    sets: dict[tuple[str, str], list[ImageScores]] = {}
    for image in sorted(images):
        task, name, *_ = json.loads(image)
        sets.setdefault((task, name), []).append(ImageScores(name=image, output={"": scores[image]}, input={}))
    mean = Row("overall", "", [SetScores(task=t, name=n, images=found) for (t, n), found in sets.items()]).mean("")
    assert mean is not None
    return mean
