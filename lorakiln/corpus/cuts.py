"""Cuts a document into passages and hashes it, in the driver or in a worker."""

from collections.abc import Sequence
from typing import NamedTuple

from lorakiln.corpus.chunking import passages
from lorakiln.corpus.pairs import OwnPair
from lorakiln.corpus.source_file import SourceFile
from lorakiln.corpus.spool import packed
from lorakiln.schemas.config import Chunking
from lorakiln.schemas.keys import digest
from lorakiln.schemas.records import Document, Metadata, Passage

Pairs = dict[str, list[OwnPair]]  # by the id of their document


class CutDocument(NamedTuple):
    id: str
    place: str
    metadata: Metadata = ()
    hash: str = ""  # empty if it has no text
    hashes_with_pairs: dict[str, str] | None = None  # by the id that the pairs name
    text_keys: tuple[str, ...] = ()
    sizes: tuple[int, ...] = ()
    passages: bytes = b""  # as the spool keeps them


def cut(document: Document, file: SourceFile, chunking: Chunking, pairs: Pairs) -> CutDocument:
    if not (pieces := passages(document, chunking)):
        return CutDocument(document.id, document.place, document.metadata)
    content = (document.title, document.text)
    ids = (document.id, *file.qualified_ids(document.id)) if pairs else ()
    with_pairs = {
        id: digest(*content, *((pair.question, pair.answer) for pair in pairs[id]))
        for id in ids
        if id in pairs
    }
    hashes = digest(*content), with_pairs or None
    return CutDocument(
        document.id, document.place, document.metadata, *hashes, *measured(pieces), packed(pieces)
    )


def measured(pieces: Sequence[Passage]) -> tuple[tuple[str, ...], tuple[int, ...]]:
    """Returns the passages' text keys and sizes."""
    return tuple(each.key for each in pieces), tuple(len(each.titled) for each in pieces)
