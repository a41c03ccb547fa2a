"""Keeps the adapters that were used last in memory."""

from collections import OrderedDict
from collections.abc import Callable

from lorakiln.schemas.adapter import Adapter
from lorakiln.schemas.records import File

CACHE_BYTES = 256 << 20
"""Of adapters as they are stored. The model keeps a copy of each beside it."""


class AdapterCache:
    """For one thread at a time."""

    def __init__(self, read: Callable[[File], Adapter]) -> None:
        self._read = read
        self._adapters: OrderedDict[File, Adapter] = OrderedDict()
        self._bytes = 0

    def __call__(self, file: File) -> Adapter:
        if file not in self._adapters:
            self._adapters[file] = self._read(file)
            self._bytes += file.size
        self._adapters.move_to_end(file)
        adapter = self._adapters[file]
        while self._bytes > CACHE_BYTES:
            self._bytes -= self._adapters.popitem(last=False)[0].size
        return adapter
