"""Turning SIGTERM and Ctrl-C into a request to stop after the current step."""

import signal
import sys
import threading
from types import FrameType
from typing import Any


class Interruption:
    def __init__(self) -> None:
        self.signal = 0
        """The number of the signal that arrived, or 0."""
        self._presses = 0
        self._previous: dict[signal.Signals, Any] = {}

    def listen(self) -> None:
        if threading.current_thread() is threading.main_thread():
            self._previous = {number: signal.signal(number, self._note) for number in (signal.SIGINT, signal.SIGTERM)}

    def release(self) -> None:
        while self._previous:
            signal.signal(*self._previous.popitem())

    def _note(self, number: int, _: FrameType | None) -> None:
        self.signal = number
        self._presses += number == signal.SIGINT
        if self._presses == 1:
            sys.stderr.write("\nSaving after this step. Press Ctrl-C twice more to quit without saving.\n")
        elif self._presses > 2:
            raise KeyboardInterrupt
