"""Defines a piece of the corpus, which a worker reads: a file, or a slice of a large table."""

import marshal
from collections.abc import Iterable, Iterator
from dataclasses import astuple, dataclass
from functools import cache
from typing import Any, NamedTuple

from lorakiln.corpus.cuts import CutDocument, Pairs
from lorakiln.corpus.source_file import SourceFile
from lorakiln.formats.tables.slices import Slice
from lorakiln.objects.base import Entry
from lorakiln.objects.locate import locate
from lorakiln.schemas.config import Chunking, Reading
from lorakiln.schemas.records import Problem


@dataclass(frozen=True)
class ReadingRecipe:
    reading: Reading
    chunking: Chunking
    pairs: Pairs


class FilePiece(NamedTuple):
    file: SourceFile
    slice: Slice | None = None
    has_ids: bool = False
    """Says of a sliced table that every row must have an id."""


class Logged(NamedTuple):
    """Holds what a reader has logged, for the driver to log in its turn."""

    logger: str
    level: int
    message: str


class Unnamed(NamedTuple):
    """Holds a row without an id, which may repeat a row of another slice."""

    cut: tuple[Any, ...]
    other_id: str


Item = CutDocument | Unnamed | Problem | Logged
_KINDS = (CutDocument, Unnamed, Problem, Logged)


def is_as_listed(file: SourceFile) -> bool:
    """Says whether this process sees the very file that the driver has listed."""
    listed, now = file.entry, file.objects.entry(file.name)
    return bool(listed and now and (listed.size, listed.tag) == (now.size, now.tag))


def packed_shard(pieces: Iterable[FilePiece]) -> bytes:
    """Returns the pieces' addresses. They hold no credentials, since a worker has its own."""
    return marshal.dumps([
        (
            (file.objects.uri, file.name, file.folder, file.is_lone),
            (file.entry.size, file.entry.tag) if file.entry else (0, ""),
            part and tuple(part),
            has_ids,
        )
        for file, part, has_ids in pieces
    ])  # fmt: skip


def unpacked_shard(shard: bytes) -> Iterator[FilePiece]:
    objects = cache(locate)
    for (uri, name, folder, is_lone), (size, tag), part, has_ids in marshal.loads(shard):
        file = SourceFile(objects(uri), name, folder, is_lone, entry=Entry(name, size, tag=tag))
        yield FilePiece(file, part and Slice(*part), has_ids)


def packed_results(results: Iterable[list[Item] | None]) -> bytes:
    """Returns each piece's items. None leaves the piece to the driver."""

    def plain(item: Item) -> tuple[int, tuple[object, ...]]:
        return _KINDS.index(type(item)), astuple(item) if isinstance(item, Problem) else (*item,)

    return marshal.dumps([None if each is None else list(map(plain, each)) for each in results])


def unpacked_results(results: bytes) -> Iterator[list[Item] | None]:
    for items in marshal.loads(results):
        yield items and [_KINDS[kind](*values) for kind, values in items]
