"""The lines of the training log, and their TensorBoard scalars."""

import logging
from datetime import timedelta
from typing import Any

import torch

from udbm_plugin.toolbox.training.trainer import Progress


class Journal:
    """Has the interface of BasicSR's `MessageLogger`."""

    def __init__(self, opt: dict[str, Any], start_iter: int, tb_logger: Any) -> None:
        self.total, self.board = opt["train"]["total_iter"], tb_logger

    def reset_start_time(self) -> None:
        """BasicSR calls this. The trainer measures its own pace."""

    def __call__(self, log_vars: dict[str, Any]) -> None:
        progress: Progress = log_vars["progress"]
        iteration, rate, stage = log_vars["iter"], log_vars["lrs"][0], progress.span.stage
        stage_left, run_left = (
            (end - iteration) * progress.seconds_per_step for end in (progress.span.end, self.total)
        )
        left = f"{timedelta(seconds=round(stage_left))}"
        if progress.span.end < self.total:
            left += f" in this stage, {timedelta(seconds=round(run_left))} in all at this pace"
        tasks = ", ".join(f"{name} {loss:.4f}" for name, loss in progress.task_losses.items())
        if torch.cuda.is_initialized():
            left += f" | peak {torch.cuda.max_memory_allocated() / 1e9:.1f} GB"
        logger = logging.getLogger("basicsr")
        logger.info(
            f"[{stage}] iter {iteration:,}/{self.total:,} | lr {rate:.2e} | loss {progress.loss:.4f} ({tasks}) | "
            f"{progress.images_per_second:.1f} images/s, {log_vars['data_time']:.3f} s wait for data | left {left}"
        )
        if progress.skipped:
            logger.warning(f"Skipped {progress.skipped} steps whose loss or gradient was not finite.")
        if self.board is not None:
            scalars = {
                f"losses/{stage}": progress.loss,
                **{f"losses/{stage}/{name}": loss for name, loss in progress.task_losses.items()},
                "run/lr": rate,
                "run/images_per_second": progress.images_per_second,
                "run/hours_left": run_left / 3600,
                "run/skipped_steps": progress.skipped,
            }
            for tag, value in scalars.items():
                self.board.add_scalar(tag, value, iteration)
