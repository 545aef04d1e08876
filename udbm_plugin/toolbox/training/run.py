"""A training run's life around the steps: saving, resuming, validating, keeping the best, and stopping."""

import logging
from pathlib import Path
from typing import Any

import torch

from udbm_plugin.errors import UdbmError
from udbm_plugin.evaluation.scores import Row
from udbm_plugin.evaluation.tables import as_text, run_table
from udbm_plugin.inference.checkpoint import read_checkpoint, weights_of, write_checkpoint
from udbm_plugin.inference.hardware import keep_freed_memory
from udbm_plugin.inference.restorer import Restorer
from udbm_plugin.toolbox import distributed
from udbm_plugin.toolbox.assembly import load_initial, load_unchanged
from udbm_plugin.toolbox.options.schema import Options
from udbm_plugin.toolbox.training.interruption import Interruption
from udbm_plugin.toolbox.training.states import Resumption, RunFolder
from udbm_plugin.toolbox.training.trainer import Trainer
from udbm_plugin.toolbox.validator import Validator

logger = logging.getLogger("basicsr")


class TrainingRun:
    def __init__(self, options: Options, root: Path, device: torch.device, resumed: Resumption | None) -> None:
        self.options, self.folder = options, RunFolder(root)
        self.validator = Validator(options, root, strict=False)
        self.interruption = Interruption()
        self.sets: dict[str, Any] = {}
        """The validation datasets by key. A missing one is None."""
        self.board: Any = None
        self.best: dict[str, Any] | None = None
        self.saved = self.validated = -1
        assert options.manual_seed is not None
        torch.manual_seed(options.manual_seed)  # every rank starts with the same weights, in the frozen networks too
        if resumed is None:
            self.trainer = Trainer(options, *load_initial(options), device)
        else:
            self._resume(resumed, device)
        if options.val.tlc:
            Restorer(self.trainer.pipeline, device)(torch.zeros(3, 1, 1), tlc=True)  # fail now if it does not apply

    def _resume(self, resumed: Resumption, device: torch.device) -> None:
        state, train = resumed.state, self.options.train
        assert train is not None
        pipeline = load_unchanged(self.options, read_checkpoint(resumed.weights, "params"))
        if state["iter"] > train.total_iter:
            raise UdbmError(f"{resumed.path} is past train.total_iter. Raise that, or give this run a new name.")
        trainer = self.trainer = Trainer(self.options, pipeline, state["iter"], device)
        span = trainer.span_of(state["iter"])
        saved = (state["stage"], state["stage_start"], state["global_batch"])
        if saved != (span.stage, span.start, trainer.batches.size):
            raise UdbmError(
                f"{resumed.path} is in the {saved[0]} stage that began after iteration {saved[1]:,}, with a global "
                f"batch of {saved[2]}, but the options give {span.stage}, {span.start:,} and {trainer.batches.size}. "
                "Restore train.estimator_iter and train.global_batch, or start a new run from its weights."
            )
        trainer.enter(span)
        trainer.optimization.load(state["optimizers"])
        if trainer.optimization.ema is not None:
            read_checkpoint(resumed.weights).load_into(trainer.averaged().stored)
        if resumed.folder.root.resolve() == self.folder.root.resolve():
            self.best, self.validated, self.saved = state["best"], state["validated"], state["iter"]

    def begin(self) -> None:
        """Start listening for signals, and make up for a validation that the last process did not finish."""
        self.interruption.listen()
        if self.trainer.device.type == "cpu":
            keep_freed_memory()
        if self.trainer.span is not None and self.trainer.iteration % self.options.val.val_freq == 0:
            self.validate()
        self.trainer.restart_clock()

    def step(self, data: dict[str, Any]) -> None:
        self._stop_if_asked()
        before = self.trainer.span
        self.trainer.step(data)
        span = self.trainer.span
        assert span is not None
        if span != before:
            self.best = None
            logger.info(f"Stage: {span.stage}, iterations {span.start + 1:,} to {span.end:,}.")
        if self.trainer.iteration == span.end:
            self.save()

    def _stop_if_asked(self) -> None:
        if number := distributed.largest(self.interruption.signal):
            if self.trainer.span is not None:
                self.save()
                logger.warning(f"Stopped after saving iteration {self.trainer.iteration:,}. Go on with --auto_resume.")
            if self.board is not None:
                self.board.close()
            distributed.gather(None)  # a launcher kills the other ranks as soon as one exits
            self.interruption.release()
            raise SystemExit(128 + number)

    def _write_weights(self, label: int | str) -> None:
        trainer = self.trainer
        params = weights_of(trainer.pipeline)
        averaged = params if trainer.optimization.ema is None else weights_of(trainer.averaged())
        write_checkpoint(self.folder.weights(label), trainer.pipeline.spec, params, averaged)

    def _write_state(self) -> None:
        trainer = self.trainer
        assert trainer.span is not None
        self.folder.write_state(
            {
                "epoch": 0,
                "iter": trainer.iteration,
                "optimizers": [optimizer.state_dict() for optimizer in trainer.optimization.optimizers],
                "schedulers": [],
                "stage": trainer.span.stage,
                "stage_start": trainer.span.start,
                "global_batch": trainer.batches.size,
                "seed": trainer.seed,
                "best": self.best,
                "validated": self.validated,
            }
        )

    def save(self) -> None:
        iteration = self.trainer.iteration
        self.trainer.require_progress()
        if self.saved != iteration and distributed.rank() == 0:
            self._write_weights(iteration)
            self._write_state()
            if self.options.logger.keep_checkpoints is not None:
                self.folder.prune(self.options.logger.keep_checkpoints)
        self.saved = iteration
        self.trainer.restart_clock()

    def finish(self) -> None:
        self.save()
        if distributed.rank() == 0:
            self._write_weights("latest")
        self.validate()
        self.interruption.release()
        logger.info(f"The finished model is {self.folder.weights('latest')}")

    def validate(self) -> None:
        trainer, iteration = self.trainer, self.trainer.iteration
        if self.validated == iteration or not self.sets:
            return
        restorer = Restorer(trainer.averaged(), trainer.device, self.options.val.precision)
        stage, sets = restorer.spec.stage, []
        for key, dataset in self.sets.items():
            scores, picture = self.validator.score(
                key, dataset, restorer, str(iteration), lambda: self.interruption.signal > 0
            )
            self._stop_if_asked()
            sets.append(scores)
            if self.board is not None and picture is not None:
                self.board.add_image(f"{stage}/{scores.name}", picture, iteration, dataformats="HWC")
        metrics = list(self.options.val.metrics)
        logger.info(f"Validation of the {stage} at iteration {iteration:,}:\n{as_text(run_table(sets, metrics))}")
        for metric in metrics if self.board is not None else ():
            for row in (*(Row("set", scores.name, [scores]) for scores in sets), Row("overall", "mean", sets)):
                if (value := row.mean(metric)) is not None:
                    self.board.add_scalar(f"metrics/{stage}/{row.label}/{metric}", value, iteration)
        # A set that is absent, or lacks the metric, is so all the time. One that failed to restore disqualifies.
        ranked = [s for s, dataset in zip(sets, self.sets.values(), strict=True) if dataset is not None and metrics]
        ranked = [scores for scores in ranked if scores.missing or scores.mean(metrics[0]) is not None]
        if ranked and (score := Row("overall", "mean", ranked).mean(metrics[0])) is not None:
            self._keep_if_best(metrics[0], score)
        self.validated = iteration
        if self.saved == iteration and distributed.rank() == 0:
            self._write_state()
        trainer.restart_clock()

    def _keep_if_best(self, metric: str, score: float) -> None:
        sign = -1 if metric in self.validator.scorer.lower_is_better else 1
        if self.best is None or self.best["metric"] != metric or sign * score > sign * self.best["score"]:
            self.best = {"metric": metric, "score": score, "iter": self.trainer.iteration}
            if distributed.rank() == 0:
                self._write_weights("best")
        logger.info(f"Best mean {metric} of this stage: {self.best['score']:.4f} at iteration {self.best['iter']:,}.")
