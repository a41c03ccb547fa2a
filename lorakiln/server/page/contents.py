"""Lists a snapshot's documents and passages in pages, each of which reads only a few parts."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Generic, TypeVar

from lorakiln.answering.snapshot import SnapshotView
from lorakiln.schemas.records import Hit
from lorakiln.schemas.snapshot import Sums, part_and_row, vector_id
from lorakiln.server.errors import ApiError

PAGE_ITEMS = 50
PAGE_PARTS = 4
"""A page of long documents ends early, rather than read more parts than this."""

Item = TypeVar("Item")


@dataclass(frozen=True)
class Listing(Generic[Item]):
    data: list[Item]
    next: int | None
    """The following page has this `start`, in the same snapshot. The last page has None."""


@dataclass(frozen=True)
class ListedDocument:
    id: str
    title: str
    passages: int
    baked: int


@dataclass(frozen=True)
class ListedPassage:
    position: int
    title: str
    text: str
    baked: bool


def documents(view: SnapshotView, start: int) -> Listing[ListedDocument]:
    """Lists the documents from the vector id `start` on: by part, and in each part by id."""
    first, row = part_and_row(start)
    listed: list[ListedDocument] = []
    filled = (n for n in range(first, len(view.snapshot.parts)) if sums(view, n).passages)
    for parts_read, part in enumerate(filled):
        if parts_read == PAGE_PARTS or len(listed) == PAGE_ITEMS:
            return Listing(listed, vector_id(part, 0))
        row = row if part == first else 0
        for hits in by_document(view, part, row):
            if len(listed) == PAGE_ITEMS:
                return Listing(listed, vector_id(part, row))
            opening, baked = hits[0].passage, sum(bool(hit.adapter) for hit in hits)
            listed.append(ListedDocument(opening.document, opening.title, len(hits), baked))
            row += len(hits)
    return Listing(listed, None)


def passages(view: SnapshotView, document: str, start: int) -> Listing[ListedPassage]:
    """Lists a document's passages from the position `start` on."""
    if not (rows := view.catalog.rows_of(document)):
        cause = f"snapshot {view.snapshot.number} has no document {document!r:.200}"
        raise ApiError(404, "document_not_found", cause, "id")
    end = start + PAGE_ITEMS
    hits = view.catalog.hits([(row.vector_id, 0, 0) for row in rows[start:end]])
    listed = [
        ListedPassage(hit.passage.position, hit.passage.title, hit.passage.text, bool(hit.adapter))
        for hit in hits
    ]
    return Listing(listed, end if end < len(rows) else None)


def by_document(view: SnapshotView, part: int, first_row: int = 0) -> Iterator[list[Hit]]:
    """Yields the passages of each of a part's documents."""
    rows = range(first_row, sums(view, part).passages)
    hits = view.catalog.hits([(vector_id(part, row), 0, 0) for row in rows])
    return (list(own) for _, own in groupby(hits, lambda hit: hit.passage.document))


def sums(view: SnapshotView, part: int) -> Sums:
    return view.store.parts.sums(view.snapshot.parts[part], view.snapshot.recipe.source)
