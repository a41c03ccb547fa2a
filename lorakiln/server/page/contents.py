"""Lists a snapshot's documents and passages in pages, each of which reads only a few parts."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from lorakiln.answering.snapshot import SnapshotView
from lorakiln.schemas.records import Hit
from lorakiln.schemas.snapshot import Sums, part_and_row, vector_id
from lorakiln.server.errors import ApiError

PAGE_ITEMS = 50
PAGE_PARTS = 4
"""A page of long documents ends early, rather than read more parts than this."""


def documents(view: SnapshotView, start: int) -> dict[str, Any]:
    """Returns the page of documents from `start` on: by part, and then by id.

    Its `next` is the following page's `start` in the same view, or None on the last page. That
    holds a part, and a place among those of its passages that the view has.
    """
    first, row = part_and_row(start)
    listed: list[dict[str, Any]] = []
    filled = (n for n in range(first, len(view.snapshot.parts)) if sums(view, n).passages)
    for parts_read, part in enumerate(filled):
        if parts_read == PAGE_PARTS or len(listed) == PAGE_ITEMS:
            return {"data": listed, "next": vector_id(part, 0)}
        row = row if part == first else 0
        for hits in by_document(view, part, row):
            if len(listed) == PAGE_ITEMS:
                return {"data": listed, "next": vector_id(part, row)}
            opening, baked = hits[0].passage, sum(bool(hit.adapter) for hit in hits)
            names = {"id": opening.document, "title": opening.title}
            listed.append(names | {"passages": len(hits), "baked": baked})
            row += len(hits)
    return {"data": listed, "next": None}


def passages(view: SnapshotView, document: str, start: int) -> dict[str, Any]:
    """Returns the page of a document's passages from the position `start` on."""
    if not (rows := view.catalog.rows_of(document)):
        cause = f"snapshot {view.snapshot.number} has no document {document!r:.200}"
        raise ApiError(404, "document_not_found", cause, "id")
    end = start + PAGE_ITEMS
    listed = [
        {name: getattr(hit.passage, name) for name in ("position", "title", "text")}
        | {"passage": hit.passage.position + 1, "baked": bool(hit.adapter)}
        for hit in view.catalog.hits([(row.vector_id, 0, 0) for row in rows[start:end]])
    ]
    return {"data": listed, "next": end if end < len(rows) else None}


def by_document(view: SnapshotView, part: int, first_row: int = 0) -> Iterator[list[Hit]]:
    """Yields the passages of each of a part's documents."""
    hits = view.catalog.hits([(id, 0, 0) for id in view.catalog.ids_in(part)[first_row:]])
    return (list(own) for _, own in groupby(hits, lambda hit: hit.passage.document))


def sums(view: SnapshotView, part: int) -> Sums:
    return view.snapshot.parts[part].sums
