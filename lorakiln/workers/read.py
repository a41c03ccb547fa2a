"""Reads and cuts pieces of the corpus. It leaves to the driver whatever it can't read itself."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from lorakiln.corpus.cuts import cut
from lorakiln.corpus.pieces import (
    FilePiece,
    Item,
    Logged,
    ReadingRecipe,
    Unnamed,
    is_as_listed,
    packed_results,
    unpacked_shard,
)
from lorakiln.corpus.readers import is_about_file, read_file, read_slice
from lorakiln.schemas.records import Problem


class ReadWorker:
    def __init__(self, recipe: ReadingRecipe) -> None:
        self._recipe = recipe
        self._unreachable: set[str] = set()
        """Has the sources that this worker may not read, and doesn't ask again."""

    def __call__(self, shard: bytes) -> bytes:
        return packed_results(map(self._read, unpacked_shard(shard)))

    def _read(self, piece: FilePiece) -> list[Item] | None:
        """Returns None after any failure of a whole file, which may be this node's alone."""
        items: list[Item] = []
        with suppress(Exception), _logging_to(items):
            if self._sees(piece):
                for item in self._items(piece):
                    items.append(item)
                if not any(is_about_file(item, piece.file) for item in items):
                    return items
        return None

    def _sees(self, piece: FilePiece) -> bool:
        if (source := piece.file.objects.uri) in self._unreachable:
            return False
        self._unreachable.add(source)  # unless it answers
        is_checked_by_content = bool(piece.slice and piece.slice.crc is not None)
        is_seen = is_as_listed(piece.file) or is_checked_by_content
        self._unreachable.remove(source)
        return is_seen

    def _items(self, piece: FilePiece) -> Iterator[Item]:
        file, recipe = piece.file, self._recipe
        if piece.slice:
            found = read_slice(file, piece.slice, piece.has_ids, recipe.reading)
        else:
            found = ((item, None) for item in read_file(file, recipe.reading))
        for item, other_id in found:
            if isinstance(item, Problem):
                yield item
            else:
                made = cut(item, file, recipe.chunking, recipe.pairs)
                yield Unnamed((*made,), other_id) if other_id else made


class _Collector(logging.Handler):
    def __init__(self, items: list[Item]) -> None:
        super().__init__(logging.WARNING)
        self._items = items

    def emit(self, record: logging.LogRecord) -> None:
        self._items.append(Logged(record.name, record.levelno, record.getMessage()))


@contextmanager
def _logging_to(items: list[Item]) -> Iterator[None]:
    """Adds warnings to the items, and keeps them out of the node's logs, as they may quote text."""
    logger = logging.getLogger("lorakiln")
    before = logger.handlers, logger.propagate
    logger.handlers, logger.propagate = [_Collector(items)], False
    try:
        yield
    finally:
        logger.handlers, logger.propagate = before
