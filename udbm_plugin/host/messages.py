"""How errors and early log lines reach the user."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from logging.handlers import BufferingHandler
from typing import Any

from udbm_plugin.errors import UdbmError

logger = logging.getLogger("basicsr")
_before_exit: list[Callable[[BaseException], None]] = []


@cache
def print_errors_plainly() -> None:
    """A traceback would bury the message."""
    previous = sys.excepthook

    def report(kind: type[BaseException], error: BaseException, traceback: Any) -> None:
        for action in _before_exit:
            action(error)
        if not isinstance(error, UdbmError):
            previous(kind, error, traceback)
        elif logger.handlers:
            logger.error("%s", error)
        else:
            print(f"Error: {error}", file=sys.stderr)

    sys.excepthook = report


@contextmanager
def before_exit(action: Callable[[BaseException], None]) -> Iterator[None]:
    """Have `action` see an error that nothing has caught."""
    _before_exit.append(action)
    try:
        yield
    finally:
        _before_exit.remove(action)


@contextmanager
def held_back() -> Iterator[list[logging.LogRecord]]:
    """Keep the lines that come before the log file exists. BasicSR sets its logger up on first use only."""
    from basicsr.utils.logger import initialized_logger

    held = BufferingHandler(sys.maxsize)
    logger.handlers, logger.propagate, initialized_logger["basicsr"] = [held], False, True
    logger.setLevel(logging.INFO)
    try:
        yield held.buffer
    finally:
        logger.handlers.clear()
        del initialized_logger["basicsr"]


def release(held: list[logging.LogRecord]) -> None:
    for record in held:
        if logger.isEnabledFor(record.levelno):
            logger.handle(record)


def is_relevant(record: logging.LogRecord) -> bool:
    """train.py would say at each validation that only SRModel supports several sets."""
    return not str(record.msg).startswith("Multiple validation datasets")
