"""The lines of the training log, and their TensorBoard scalars."""

import logging
from datetime import timedelta
from typing import Any

from udbm_plugin.memory import peak_memory
from udbm_plugin.training.progress import Span


class TrainingLog:
    """Has the interface of BasicSR's `MessageLogger`, which cannot name a stage and assumes one pace for all."""

    def __init__(self, model: Any, board: Any) -> None:
        self.model, self.board = model, board

    def reset_start_time(self) -> None:
        """BasicSR calls this. The model measures its own pace."""

    def _steps_left(self, span: Span, iteration: int) -> float:
        """In a stage, with a step of another phase counted by its pixels."""
        now, phases = self.model.batches, (p for p in self.model.phases if span.start < p.end <= span.end)
        return sum(phase.pixels_after(iteration) for phase in phases) / (now.size * now.crop**2)

    def _later_seconds(self, pace: float, wait: float) -> tuple[float, bool]:
        """What the later stages will take, and whether each has been timed. Only the work scales, not the loading."""
        later, ratios = [span for span in self.model.spans if span.start >= self.model.span.end], self.model.paces
        steps = ((self._steps_left(span, 0), ratios.get(span.stage, 1)) for span in later)
        seconds = sum(count * max((pace - wait) * ratio, pace * min(ratio, 1)) for count, ratio in steps)
        return seconds, all(span.stage in ratios for span in later)

    def __call__(self, log_vars: dict[str, Any]) -> None:
        """`log_vars` holds the loop's own numbers, and those of the model's `get_current_log`."""
        rest = {key: value for key, value in log_vars.items() if key not in ("epoch", "time")}
        iteration, rates, wait, pace = map(rest.pop, ("iter", "lrs", "data_time", "seconds_per_step"))
        loss, skipped = rest.pop("loss"), rest.pop("skipped_steps")
        tasks = {key.removeprefix("loss/"): rest.pop(key) for key in list(rest) if key.startswith("loss/")}
        (stage, _, end), total, peak = self.model.span, self.model.spans[-1].end, peak_memory(self.model.device)
        later, known = self._later_seconds(pace, wait)
        steps = self._steps_left(self.model.span, iteration)
        stage_left, run_left = (timedelta(seconds=round(steps * pace + more)) for more in (0, later))
        fields = [
            f"[{stage}] iter {iteration:,}/{total:,}",
            f"lr {rates[0]:.2e}",
            f"loss {loss:.4f} ({', '.join(f'{name} {value:.4f}' for name, value in tasks.items())})",
            f"{self.model.batches.size / pace:.1f} images/s, {wait:.3f} s wait for data",
            f"left {stage_left}"
            + (f" in this stage, {run_left} in all{'' if known else ' at this pace'}" if end < total else ""),
            f"peak {peak / 1e9:.1f} GB",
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
            "run/images_per_second": self.model.batches.size / pace,
            "run/hours_left": run_left / timedelta(hours=1),
            "run/peak_gigabytes": peak / 1e9,
            "run/skipped_steps": skipped,
        }
        for tag, value in scalars.items() if self.board is not None else ():
            self.board.add_scalar(tag, value, iteration)
