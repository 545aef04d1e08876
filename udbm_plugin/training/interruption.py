"""Turning SIGTERM and Ctrl-C into a request to stop after the current step."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


class Interruption:
    def __init__(self) -> None:
        self.signal = 0
        """The number of the signal that arrived, or 0."""
        self._presses = 0

    def asked(self) -> bool:
        return self.signal > 0

    @contextmanager
    def listening(self) -> Iterator[None]:
        numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        previous = {number: signal.signal(number, self._note) for number in numbers}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    def _note(self, number: int, _: FrameType | None) -> None:
        self.signal = number
        self._presses += number == signal.SIGINT
        if self._presses == 1:
            sys.stderr.write("\nSaving after this step. Press Ctrl-C twice more to quit without saving.\n")
        elif self._presses > 2:
            raise KeyboardInterrupt
