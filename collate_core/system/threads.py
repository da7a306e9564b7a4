"""Work on a few threads, with the results in order."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")
_NAME = "collate-ahead"


def map_ahead(function: Callable[[T], R], items: Iterable[T], threads: int) -> Generator[R]:
    """`map(function, items)`, with one more item under way than there are threads."""
    if not threads:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(threads, _NAME)
    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > threads + 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        # The garbage collector may close an abandoned pass on one of these threads, which cannot wait for itself.
        pool.shutdown(wait=not threading.current_thread().name.startswith(_NAME), cancel_futures=True)
