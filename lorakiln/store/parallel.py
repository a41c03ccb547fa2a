"""Runs many small requests to a store in threads, since each spends its time waiting."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

MAX_THREADS = 16

Item = TypeVar("Item")
Result = TypeVar("Result")


def in_parallel(request: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Yields the results in order, and starts each request while the next item is being made.

    A request that fails cancels those that are queued. If making an item raises, the results of
    those before it still come first.
    """
    pending: deque[Future[Result]] = deque()
    rest, pool = iter(items), ThreadPoolExecutor(MAX_THREADS)
    try:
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
    finally:
        pool.shutdown(cancel_futures=True)
