"""Iteration on a background thread."""

from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor

DEPTH = 6  # maximum number of frames queued between two threads


def prefetch[T](items: Iterator[T], depth: int = DEPTH) -> Generator[T]:
    """Yield `items`, while a background thread produces up to `depth` of them in advance."""
    pool = ThreadPoolExecutor(1)
    try:
        futures = deque(pool.submit(next, items, None) for _ in range(depth))
        while (item := futures.popleft().result()) is not None:
            futures.append(pool.submit(next, items, None))
            yield item
    finally:
        pool.shutdown(cancel_futures=True)
