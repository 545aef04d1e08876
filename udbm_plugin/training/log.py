"""The lines of the training log, and their TensorBoard scalars."""

import logging
from datetime import timedelta
from typing import Any

import torch

from udbm_plugin.training.progress import Span


class TrainingLog:
    """Has the interface of BasicSR's `MessageLogger`, which cannot name a stage and assumes one pace for all."""

    def __init__(self, spans: list[Span], global_batch: int, board: Any) -> None:
        self.spans, self.global_batch, self.board = spans, global_batch, board

    def reset_start_time(self) -> None:
        """BasicSR calls this. The model measures its own pace."""

    def __call__(self, log_vars: dict[str, Any]) -> None:
        """`log_vars` holds the loop's own numbers, and those of the model's `get_current_log`."""
        rest = {key: value for key, value in log_vars.items() if key not in ("epoch", "time")}
        iteration, rates, wait, pace = map(rest.pop, ("iter", "lrs", "data_time", "seconds_per_step"))
        loss, skipped = rest.pop("loss"), rest.pop("skipped_steps")
        tasks = {key.removeprefix("loss/"): rest.pop(key) for key in list(rest) if key.startswith("loss/")}
        (stage, _, end), total = next(span for span in self.spans if iteration <= span.end), self.spans[-1].end
        stage_left, run_left = (timedelta(seconds=round((last - iteration) * pace)) for last in (end, total))
        fields = [
            f"[{stage}] iter {iteration:,}/{total:,}",
            f"lr {rates[0]:.2e}",
            f"loss {loss:.4f} ({', '.join(f'{name} {value:.4f}' for name, value in tasks.items())})",
            f"{self.global_batch / pace:.1f} images/s, {wait:.3f} s wait for data",
            f"left {stage_left}" + (f" in this stage, {run_left} in all at this pace" if end < total else ""),
            *([f"peak {torch.cuda.max_memory_allocated() / 1e9:.1f} GB"] if torch.cuda.is_initialized() else []),
            ", ".join(f"{name} {value:.4g}" for name, value in rest.items()),
        ]
        logger = logging.getLogger("basicsr")
        logger.info(" | ".join(fields))
        if skipped:
            logger.warning(f"Skipped {skipped} steps whose loss or gradient was not finite.")
        scalars = {
            f"losses/{stage}": loss,
            **{f"losses/{stage}/{name}": value for name, value in tasks.items()},
            **{f"losses/{stage}/{name}" if name.startswith("l_") else name: value for name, value in rest.items()},
            "run/lr": rates[0],
            "run/images_per_second": self.global_batch / pace,
            "run/hours_left": run_left / timedelta(hours=1),
            "run/skipped_steps": skipped,
        }
        for tag, value in scalars.items() if self.board is not None else ():
            self.board.add_scalar(tag, value, iteration)
