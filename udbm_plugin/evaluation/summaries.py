"""What follows once every set is scored: the table, and then TensorBoard's curves or the score files."""

import hashlib
import logging
from typing import Any

import torch

from udbm_plugin.config.schema import MODELS
from udbm_plugin.evaluation.scores import Row, RunScores, SetScores, write_scores
from udbm_plugin.evaluation.tables import as_text, run_table
from udbm_plugin.evaluation.validator import Validator
from udbm_plugin.inference.restorer import Restorer
from udbm_plugin.networks.checkpoint import Checkpoint

logger = logging.getLogger("basicsr")


def log_validation(sets: list[SetScores], metrics: list[str], stage: str, iteration: int, board: Any) -> None:
    logger.info(f"Validation of the {stage} at iteration {iteration:,}:\n{as_text(run_table(sets, metrics))}")
    for metric in metrics if board is not None else ():
        for row in (*(Row("set", scores.name, [scores]) for scores in sets), Row("overall", "mean", sets)):
            if (value := row.mean(metric)) is not None:
                board.add_scalar(f"metrics/{stage}/{row.label}/{metric}", value, iteration)


def best_after(
    best: dict[str, Any] | None, sets: list[SetScores], validator: Validator, iteration: int
) -> dict[str, Any] | None:
    """The record of the best mean of the first metric: `best` itself unless these scores beat it."""
    metric = next(iter(validator.options.val.metrics), "")
    # A set that is absent, or lacks the metric, is so all the time. One that failed to restore disqualifies.
    ranked = [s for s in sets if s.name not in validator.absent and (s.missing or s.mean(metric) is not None)]
    if any(scores.missing for scores in ranked) or (score := Row("overall", "mean", ranked).mean(metric)) is None:
        return best
    sign = -1 if metric in validator.scorer.lower_is_better else 1
    if best is None or best["metric"] != metric or sign * score > sign * best["score"]:
        best = {"metric": metric, "score": score, "iter": iteration}
    logger.info(f"Best mean {metric} of this stage: {best['score']:.4f} at iteration {best['iter']:,}.")
    return best


def identify_weights(checkpoint: Checkpoint, stage: str) -> dict[str, str]:
    digest = hashlib.sha256(checkpoint.path.read_bytes()).hexdigest()
    return {"path": str(checkpoint.path.absolute()), "key": checkpoint.key, "stage": stage, "sha256": digest}


def report_test(sets: list[SetScores], validator: Validator, restorer: Restorer, weights: dict[str, str]) -> None:
    options = validator.options
    sampling = {**options.val.sampling, "precision": "fp32" if restorer.dtype == torch.float32 else "bf16"}
    if options.model_type not in MODELS:
        sampling |= {"model_type": options.model_type, **restorer.spec.own_options}
    metrics = validator.scorer.protocol()
    write_scores(
        RunScores(name=options.name, weights=weights, sampling=sampling, metrics=metrics, sets=sets), validator.folder
    )
    title = f"Scores of {weights['path']} ({weights['key']}), also in {validator.folder}:"
    if restorer.spec.estimator_only:
        title += "\nThis checkpoint's bridge is not trained yet. These are the scores of the ESTIMATOR ALONE."
    logger.info(f"{title}\n{as_text(run_table(sets, list(metrics)))}")
