"""A model's files in its run's folder. Every rank keeps the same account of them, and only the first writes."""

import logging
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from udbm_plugin import distributed, locks
from udbm_plugin.evaluation.ranking import compare
from udbm_plugin.files import archive, atomic_write
from udbm_plugin.networks.checkpoint import Weights, write_checkpoint
from udbm_plugin.networks.spec import ModelSpec
from udbm_plugin.training.health import Health
from udbm_plugin.training.states import Resumption, RunFolder

Contents = Callable[[], tuple[ModelSpec, Weights, Weights]]
"""Gives a checkpoint's description, its raw weights and its EMA weights, or refuses to."""
logger = logging.getLogger("basicsr")


class Keeper:
    def __init__(self, folder: RunFolder, resumed: Resumption | None, keep: int | None) -> None:
        self.folder, self.resumed, self.keep = folder, resumed, keep
        self.continues = resumed is not None and resumed.folder.is_same(folder)
        self.saved = self.validated = -1
        self.best: dict[str, Any] | None = None
        self.health, self._has_written = Health(), False

    def resume(self, state: dict[str, Any]) -> None:
        self.health.record = state.get("health", {})
        if not self.continues:
            return
        self.saved, self.validated, self.best = state["iter"], state["validated"], state["best"]
        if self.best is not None and not self._holds_best() and not self.folder.weights(self.best["iter"]).exists():
            self.best = None  # the file is gone, or belongs to iterations that are about to be done again

    def _holds_best(self) -> bool:
        """Format 1 does not say which iteration it is."""
        wanted = (None, self.best and self.best["iter"])
        return self.folder.weights("best").exists() and self.folder.iteration_of("best") in wanted

    def _copy(self, source: Path, label: int | str) -> None:
        with atomic_write(self.folder.weights(label)) as file, source.open("rb") as saved:
            shutil.copyfileobj(saved, file)

    def _own_folder(self) -> None:
        """train.py has done all this before the first step. A user's own script has not."""
        locks.claim(self.folder.root)
        if not self._has_written and self.continues:
            self.folder.tidy(self.saved)
            if self.best is not None and not self._holds_best():
                self._copy(self.folder.weights(self.best["iter"]), "best")
        elif not self._has_written and self.folder.iterations():
            archive(self.folder.root)
        self._has_written = True

    def write_weights(self, label: int | str, iteration: int, contents: Contents) -> None:
        """Weights that are in a file already are copied, so that their description stays that of what trained them."""
        if distributed.rank() > 0:
            return
        source = self.folder.weights(iteration) if iteration == self.saved else None
        if self.resumed is not None and iteration == self.resumed.state["iter"]:
            source = self.resumed.weights
        fresh = contents() if source is None else None
        self._own_folder()
        if fresh is not None:
            write_checkpoint(self.folder.weights(label), *fresh)
        elif source is not None:
            self._copy(source, label)

    def write_state(self, state: dict[str, Any]) -> None:
        if distributed.rank() == 0:
            self._own_folder()
            self.folder.write_state(state)

    def save(self, iteration: int, contents: Contents, state: Callable[[], dict[str, Any]]) -> None:
        """Older checkpoints go only once a newer one is whole and sound."""
        if self.saved != iteration:
            self.write_weights(iteration, iteration, contents)
            self.write_state(state())
            self.saved = iteration
            if self.keep is not None and distributed.rank() == 0 and not self.health.collapsed:
                self.folder.prune(self.keep)

    def offer(self, candidate: dict[str, Any] | None, contents: Contents) -> None:
        """Keep these weights as `net_g_best.pth` if the validation `candidate` beats the best so far."""
        if candidate is None:
            return
        verdict = "better" if self.best is None else compare(candidate, self.best)
        if verdict == "incomparable" and self.best is not None:
            old = self.folder.weights(f"best_at_{self.best['iter']}")
            logger.warning(f"The validation's images or settings have changed. The best so far is now {old.name}.")
            if distributed.rank() == 0:
                self._own_folder()
                if self.folder.weights("best").exists():
                    self.folder.weights("best").replace(old)
        if verdict != "worse":
            self.write_weights("best", candidate["iter"], contents)
            self.best = candidate
        assert self.best is not None
        logger.info("Best mean {metric} of this stage: {score:.4f} at iteration {iter:,}.".format(**self.best))
