"""Turning Ctrl-C and the signals that end a job into a request to stop after the current step."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from udbm_plugin.data.loader import STOP_SIGNALS


class Interruption:
    def __init__(self) -> None:
        self.exit_status = 0
        """What the signal that arrived would have ended the process with, or 0."""
        self._presses = 0

    def asked(self) -> bool:
        return self.exit_status > 0

    @contextmanager
    def listening(self) -> Iterator[None]:
        # Of the others, one that is ignored, as under nohup, or that the program handles, would not end it.
        numbers = [
            n for n in STOP_SIGNALS if n in (signal.SIGINT, signal.SIGTERM) or signal.getsignal(n) == signal.SIG_DFL
        ]
        in_main = threading.current_thread() is threading.main_thread()
        previous = {number: signal.signal(number, self._note) for number in numbers if in_main}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    def _note(self, number: int, _: FrameType | None) -> None:
        self.exit_status = 128 + number
        self._presses += number == signal.SIGINT
        if self._presses == 1 and number == signal.SIGINT:
            sys.stderr.write("\nSaving after this step. Press Ctrl-C twice more to quit without saving.\n")
        elif self._presses > 2:
            raise KeyboardInterrupt
