"""Runs many small requests to a store in threads, since each spends its time waiting."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

MAX_THREADS = 16

Item = TypeVar("Item")
Result = TypeVar("Result")


def in_parallel(request: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Yields the results in order. Few requests are ever queued, so an error soon stops all."""
    rest = iter(items)
    with ThreadPoolExecutor(MAX_THREADS) as pool:
        while batch := list(islice(rest, 8 * MAX_THREADS)):
            yield from pool.map(request, batch)


def in_background(request: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Yields the results in order, and starts each request while the next item is being made.

    If making an item raises, the results of those before it still come first.
    """
    pending: deque[Future[Result]] = deque()
    rest = iter(items)
    with ThreadPoolExecutor(MAX_THREADS) as pool:
        while True:
            try:
                pending.append(pool.submit(request, next(rest)))
            except Exception as error:
                yield from (future.result() for future in pending)
                if isinstance(error, StopIteration):
                    return
                raise
            while pending and (pending[0].done() or len(pending) > 4 * MAX_THREADS):
                yield pending.popleft().result()
