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


def identify_weights(checkpoint: Checkpoint, stage: str) -> dict[str, str]:
    digest = hashlib.sha256(checkpoint.path.read_bytes()).hexdigest()
    return {"path": str(checkpoint.path.absolute()), "key": checkpoint.key, "stage": stage, "sha256": digest}


def report_test(sets: list[SetScores], validator: Validator, restorer: Restorer, weights: dict[str, str]) -> None:
    options = validator.options
    sampling = {**options.val.sampling, "precision": "fp32" if restorer.dtype == torch.float32 else "bf16"}
    if options.val.window_size:
        sampling |= {"window_size": options.val.window_size}
    if options.model_type not in MODELS:
        sampling |= {"model_type": options.model_type, **restorer.spec.own_options}
    if options.network_g is not None:
        sampling |= {"network_g": options.network_g.type}
    title = f"Scores of {weights['path']} ({weights['key']}), also in {validator.folder}:"
    if restorer.spec.estimator_only:
        title += "\nThis checkpoint's bridge is not trained yet. These are the scores of the ESTIMATOR ALONE."
    logger.info(f"{title}\n{save_test(sets, validator, weights, sampling)}")


def save_test(
    sets: list[SetScores], validator: Validator, weights: dict[str, str], sampling: dict[str, Any], *notes: str
) -> str:
    """Write the score files, and return their table."""
    options, metrics = validator.options, validator.scorer.protocol()
    run = RunScores(name=options.name, weights=weights, sampling=sampling, metrics=metrics, sets=sets)
    run.notes = [*options.notes, *notes]
    write_scores(run, validator.folder)
    return "\n".join([as_text(run_table(sets, list(metrics))), *run.notes])
