"""A run of test.py: score each set, then print the table and write the score files."""

import hashlib
import logging
from pathlib import Path
from typing import Any

import torch

from udbm_plugin.evaluation.scores import RunScores, SetScores, write_scores
from udbm_plugin.evaluation.tables import as_text, run_table
from udbm_plugin.inference.restorer import Restorer
from udbm_plugin.toolbox import distributed
from udbm_plugin.toolbox.assembly import load_trained
from udbm_plugin.toolbox.options.schema import Options
from udbm_plugin.toolbox.validator import Validator


class ScoringRun:
    def __init__(self, options: Options, folder: Path, device: torch.device) -> None:
        self.options, self.folder = options, folder
        pipeline, checkpoint = load_trained(options)
        self.restorer = Restorer(pipeline, device, options.val.precision, options.val.cuda_graphs)
        self.validator = Validator(options, folder, strict=True)
        self.weights = {
            "path": str(checkpoint.path.absolute()),
            "key": checkpoint.key,
            "stage": pipeline.spec.stage,
            "sha256": hashlib.sha256(checkpoint.path.read_bytes()).hexdigest(),
        }
        self.sets: dict[str, Any] = {}
        """The datasets by key. A missing one is None."""
        self.scores: dict[str, SetScores] = {}

    def score(self, dataset: Any) -> None:
        """Score one set. The last one also brings the table."""
        label = self.options.val.suffix or self.options.name
        for key, candidate in self.sets.items():
            if candidate is None or candidate is dataset:
                self.scores[key] = self.validator.score(key, candidate, self.restorer, label)[0]
        if len(self.scores) == len(self.sets) and distributed.rank() == 0:
            self._report()

    def _report(self) -> None:
        sampling = self.options.val.sampling
        run = RunScores(
            name=self.options.name,
            weights=self.weights,
            sampling={**sampling, "precision": "fp32" if self.restorer.dtype == torch.float32 else "bf16"},
            metrics=self.validator.scorer.protocol(),
            sets=[self.scores[key] for key in self.sets],
        )
        write_scores(run, self.folder)
        title = f"Scores of {self.weights['path']} ({self.weights['key']}), also in {self.folder}:"
        if self.restorer.spec.estimator_only:
            title += "\nThis checkpoint's bridge is not trained yet. These are the scores of the ESTIMATOR ALONE."
        logging.getLogger("basicsr").info(f"{title}\n{as_text(run_table(run.sets, list(run.metrics)))}")
