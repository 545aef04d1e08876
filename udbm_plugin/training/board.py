"""TensorBoard and wandb. Once a run has started, neither can end it."""

import logging
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

_PAUSE = 30


class Board:
    """Has the methods of a `SummaryWriter`. After a failure, such as a full disk, it starts a new one later."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._silent_until = folder, 0.0
        self._writer: Any = None

    def __getattr__(self, name: str) -> Callable[..., None]:
        from torch.utils.tensorboard import SummaryWriter

        method = getattr(SummaryWriter, name)

        def guarded(*arguments: Any, **keywords: Any) -> None:
            if time.monotonic() < self._silent_until or (name == "close" and self._writer is None):
                return
            try:
                self._writer = self._writer or SummaryWriter(str(self._folder))
                method(self._writer, *arguments, **keywords)
            except Exception as error:
                self._writer, self._silent_until = None, time.monotonic() + _PAUSE
                logging.getLogger("basicsr").warning(f"TensorBoard failed, and pauses for {_PAUSE} s: {error}")

        return guarded


def start_wandb(opt: dict[str, Any]) -> None:
    """It mirrors TensorBoard. BasicSR's set-up calls `wandb.util.generate_id`, which is gone."""
    import wandb

    project, run_id = (opt["logger"]["wandb"].get(key) for key in ("project", "resume_id"))
    resume = "allow" if run_id else "never"
    try:
        run = wandb.init(id=run_id, resume=resume, name=opt["name"], config=opt, project=project, sync_tensorboard=True)
    except Exception as error:  # such as a node without a network
        logging.getLogger("basicsr").error(f"Going on without wandb, which cannot start: {error}")
    else:
        logging.getLogger("basicsr").info(f"Logging to the wandb run {run.id} of the project {project}.")
