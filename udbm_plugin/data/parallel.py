"""Mapping over many files with threads. OpenCV, Pillow and file reads all release the GIL."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor


def helpers(device_type: str, wanted: int) -> int:
    """How many threads may work beside a network. On few cores they stall its threads for longer than they save."""
    return wanted if device_type != "cpu" or (os.cpu_count() or 1) > 4 else 0


def in_order[A, B](function: Callable[[A], B], items: Iterable[A], threads: int | None = None) -> Iterator[B]:
    """Like `map`, with a few calls running ahead. Unlike `Executor.map`, it holds only those few results.

    With no threads it is `map`.
    """
    if threads == 0:
        yield from map(function, items)
        return
    threads = threads or min(os.cpu_count() or 1, 16)
    pending: deque[Future[B]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        try:
            for item in items:
                pending.append(pool.submit(function, item))
                if len(pending) > 2 * threads - 1:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            for future in pending:
                future.cancel()
