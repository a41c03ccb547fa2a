"""Has workers read a large corpus, and gives their results in the order of reading it here."""

import logging
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import chain, islice, repeat, takewhile

from lorakiln.corpus.cuts import CutDocument
from lorakiln.corpus.pieces import (
    FilePiece,
    Item,
    Logged,
    ReadingRecipe,
    Unnamed,
    is_as_listed,
    packed_shard,
    unpacked_results,
)
from lorakiln.corpus.readers import Repeats, columns_of, is_about_file, read_file
from lorakiln.corpus.source_file import SourceFile
from lorakiln.formats import HTML, is_table, suffix_of
from lorakiln.formats.limits import MIB
from lorakiln.formats.tables.documents import needs_ids
from lorakiln.formats.tables.slices import intact_lines, slices
from lorakiln.schemas.config import Reading
from lorakiln.schemas.records import Document, Problem

WORTH_SECONDS = 10.0
"""Less reading than this is done before workers would be of use."""
SHARD_SECONDS = 0.35
SLICE_BYTES = 2 * MIB
LARGEST_WHOLE_TABLE = 16 * MIB
"""A larger table that can't be sliced is streamed by the driver, and never held in memory."""
_PACES = {".pdf": (0.2, 0.5), ".docx": (0.02, 2), ".pptx": (0.02, 2), ".xlsx": (0.02, 0.5)}
_PACES |= dict.fromkeys((*HTML, ".rst", ".mdx"), (0.002, 1)) | {".parquet": (0.002, 2)}
_PLAIN_PACE, _CONVERTER_PACE = (0.0002, 6), (1, 0.1)
"""A pace is the seconds for a file, and the MB in a second."""

Listed = SourceFile | Problem
"""A Problem is an entry that can't be listed."""
Items = Iterator[Document | CutDocument | Problem]
Found = tuple[SourceFile, Items] | Problem


@dataclass(frozen=True)
class Workers:
    read: Callable[[ReadingRecipe, list[bytes]], Generator[bytes]]
    """Yields the result of each shard in turn. It may end early."""
    are_needed: bool
    """Says that the bake has work for them, whatever the sources hold."""


@dataclass(frozen=True)
class CorpusReader:
    recipe: ReadingRecipe
    workers: Workers | None
    has_news: Callable[[], bool]
    """Says whether the last file has a change, so that the bake will need workers anyway."""

    def read(self, listed: Sequence[Listed]) -> Iterator[Found]:
        """Yields each file with its items, which must be taken before the next file is."""
        reading, workers = self.recipe.reading, self.workers
        left = sum(_seconds(file, reading) for file in listed) if workers else 0
        for n, file in enumerate(listed):
            if workers and left > WORTH_SECONDS and (workers.are_needed or self.has_news()):
                yield from self._read_on(workers, listed[n:])
                return
            yield file if isinstance(file, Problem) else (file, read_file(file, reading))
            left -= _seconds(file, reading) if workers else 0

    def _read_on(self, workers: Workers, listed: Sequence[Listed]) -> Iterator[Found]:
        pieces = [[] if isinstance(file, Problem) else self._pieces(file) for file in listed]
        shards = list(self._shards(chain.from_iterable(pieces)))
        with closing(workers.read(self.recipe, shards)) as replies:
            results = chain(chain.from_iterable(map(unpacked_results, replies)), repeat(None))
            for file, own in zip(listed, pieces, strict=True):
                if isinstance(file, Problem):
                    yield file
                else:
                    yield file, self._items(file, own, islice(results, len(own)))
            next(replies, None)  # so that they end as finished, and not as stopped

    def _pieces(self, file: SourceFile) -> list[FilePiece]:
        """Returns none for a file that the driver must read."""
        reading, size = self.recipe.reading, _size(file)
        if file.table:
            return []
        if size <= SLICE_BYTES or not is_table(file.name) or reading.converts(file.name):
            return [FilePiece(file)]
        # Other file systems download a whole file to open it.
        if "://" not in file.uri or file.uri.startswith("s3://"):
            with suppress(Exception), file.objects.open(file.name) as stream:  # reading will say
                parts = slices(file.uri, stream, SLICE_BYTES, reading.encoding)
                has_ids = needs_ids(file.uri, stream, columns_of(reading)) if parts else None
                # Pairs name a row by its id, which without ids depends on other slices.
                if has_ids or (has_ids is False and not self.recipe.pairs):
                    return [FilePiece(file, part, has_ids) for part in parts]
        return [FilePiece(file)] if size <= LARGEST_WHOLE_TABLE else []

    def _shards(self, pieces: Iterator[FilePiece]) -> Iterator[bytes]:
        shard, seconds = [], 0.0
        for piece in pieces:
            shard.append(piece)
            seconds += _seconds(piece.file, self.recipe.reading)
            if piece.slice or seconds >= SHARD_SECONDS:
                yield packed_shard(shard)
                shard, seconds = [], 0.0
        if shard:
            yield packed_shard(shard)

    def _items(
        self, file: SourceFile, pieces: list[FilePiece], results: Iterator[list[Item] | None]
    ) -> Items:
        """Yields the workers' items, and from where they have failed those that it reads itself."""
        repeats, given, done = Repeats(), 0, 0
        for items in takewhile(lambda items: items is not None, results):
            for item in _in_turn(items or (), repeats):
                given += 1
                yield item
            done += 1
        if pieces and done == len(pieces):
            return
        deque(results, maxlen=0)
        if given and not _is_unchanged(file, pieces[:done]):
            yield Problem(file.name, f"{file.uri}: it changed while it was read; bake again")
            return
        for n, each in enumerate(read_file(file, self.recipe.reading)):
            if n >= given or is_about_file(each, file):
                yield each


def _in_turn(items: Iterable[Item], repeats: Repeats) -> Iterator[CutDocument | Problem]:
    for item in items:
        if isinstance(item, Logged):
            logging.getLogger(item.logger).log(item.level, "%s", item.message)
        elif not isinstance(item, Unnamed):
            yield item
        elif id := repeats.id((made := CutDocument(*item.cut)).id, item.other_id, made.metadata):
            yield made._replace(id=id)


def _is_unchanged(file: SourceFile, pieces: list[FilePiece]) -> bool:
    """Says whether these first slices are as they were read. Rows may have been appended."""
    with suppress(OSError), file.objects.open(file.name) as stream:
        return is_as_listed(file) or all(p.slice and intact_lines(stream, p.slice) for p in pieces)
    return False


def _size(file: SourceFile) -> int:
    size = file.entry.size if file.entry else 0
    return 4 * size if file.name.lower().endswith(".gz") else size


def _seconds(file: Listed, reading: Reading) -> float:
    """Guesses how long one core takes to read and cut the file."""
    if isinstance(file, Problem):
        return 0
    is_converted = reading.converts(file.name)
    each, rate = _CONVERTER_PACE if is_converted else _PACES.get(suffix_of(file.name), _PLAIN_PACE)
    return each + _size(file) / (rate * 1e6)
