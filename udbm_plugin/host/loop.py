"""What our models need between the steps of BasicSR's loop. The loop reaches this as its training loader."""

from collections.abc import Iterator
from typing import Any

from udbm_plugin.data.loader import TrainLoader
from udbm_plugin.errors import UdbmError
from udbm_plugin.memory import keep_freed_memory
from udbm_plugin.models import RestorationModel


class BetweenSteps:
    def __init__(self, model: RestorationModel, batches: TrainLoader, val_loaders: list[Any], board: Any) -> None:
        self.model, self.batches, self.val_loaders, self.board = model, batches, val_loaders, board

    def __iter__(self) -> Iterator[dict[str, Any]]:
        model = self.model
        if model.device.type == "cpu":
            keep_freed_memory()
        with model.interruption.listening():
            if model.resumed is not None and model.iteration % model.opt["val"]["val_freq"] == 0:
                self._validate_once()  # the last process may not have finished it
            model.progress.reset()
            for iteration, batch in enumerate(self._batches(), model.iteration + 1):
                yield batch
                if model.progress.iteration != iteration:
                    raise UdbmError(
                        f"{type(model).__name__}.optimize_parameters must call its parent's, which averages over the "
                        "ranks and keeps the EMA. To change what is minimised, override compute_losses."
                    )
                if iteration == model.span.end:
                    model.save(0, iteration)
            self._validate_once()
        self.val_loaders.clear()  # train.py would validate the last iteration again

    def _batches(self) -> Iterator[dict[str, Any]]:
        """Before each step, the ranks agree on whether to go on. If one has no batch, all save and stop."""
        batches = iter(self.batches)
        while True:
            failure = None
            try:
                batch = next(batches)
            except StopIteration:
                return
            except Exception as error:
                failure = error
            self.model.stop_if_asked(failure)
            yield batch

    def _validate_once(self) -> None:
        model = self.model
        for loader in self.val_loaders if model.keeper.validated != model.iteration else ():
            model.validation(loader, model.iteration, self.board, model.opt["val"]["save_img"])
