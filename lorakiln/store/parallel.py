"""Many small requests to a store at once, since each spends its time waiting."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

AT_ONCE = 16

Item = TypeVar("Item")
Result = TypeVar("Result")


def in_parallel(request: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """The results in order. Only a few requests are ever queued, so an error soon stops all."""
    rest = iter(items)
    with ThreadPoolExecutor(AT_ONCE) as pool:
        while batch := list(islice(rest, 8 * AT_ONCE)):
            yield from pool.map(request, batch)
