"""Counts the questions that used each passage, which it follows through edits and renames."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from lorakiln.question_log.askings import Askings
from lorakiln.question_log.erasing import erased_ids
from lorakiln.question_log.files import LogFiles
from lorakiln.question_log.rows import first_seen, passages_of, without, word_hashes
from lorakiln.schemas.records import CORRECTION_ID, ManifestRow, Passage
from lorakiln.store.erasure import Erasure

SAME_WORDS = 0.5
"""A passage that has this share of a vanished one's words is taken for its edit."""

Texts = Callable[[str], Sequence[Passage]]
"""Returns a document's passages as they are now."""


class Use(NamedTuple):
    """Describes a passage as it was when an answer used it."""

    document: str
    position: int
    title: str
    text_key: str
    sketch: str
    version: str | None


def visible(files: LogFiles, erasure: Erasure, since: datetime | None = None) -> Iterator[pa.Table]:
    """Yields each row once, and none that was erased, though it may still be in a file."""
    hidden, seen = erased_ids(files, erasure) | files.erased(), set[str]()
    for _, table in files.tables():
        recent = table.filter(pc.field("time") >= since) if since else table
        yield without(first_seen(recent, seen), hidden)


class Heat:
    """Collects the uses of passages from a log's tables, and maps them to today's passages."""

    def __init__(self) -> None:
        self.askings = Askings()
        self._uses: dict[Use, list[str]] = defaultdict(list)
        """Holds the ids of the answers that used each."""

    def add(self, table: pa.Table) -> None:
        self.askings.add(table)
        used = passages_of(table).filter(pc.field("used"))
        for each in used.group_by(list(Use._fields)).aggregate([("id", "list")]).to_pylist():
            ids = each.pop("id_list")
            if not each["document"].startswith(CORRECTION_ID):
                self._uses[Use(**each)] += ids

    def of(self, rows: Iterable[ManifestRow], texts: Texts) -> Counter[ManifestRow]:
        """Returns how many questions used each of today's passages, in however many modes."""
        documents: dict[str, list[ManifestRow]] = defaultdict(list)
        by_version, by_text = {}, {}
        named = {name for use in self._uses for name in (use.document, use.version, use.text_key)}
        for row in (
            r for r in rows if not named.isdisjoint((r.document, r.document_hash, r.text_key))
        ):
            documents[row.document].append(row)
            by_version[row.document_hash], by_text[row.text_key] = row.document, row
        asking_of = {reply.id: n for n, asking in enumerate(self.askings) for reply in asking}
        heat, texts = defaultdict[ManifestRow, set[int]](set), lru_cache(1)(texts)
        for use in sorted(self._uses, key=lambda use: use.document):
            id = use.document if use.document in documents else by_version.get(use.version or "")
            own = documents[id] if id else []
            same = [row for row in own if row.text_key == use.text_key]
            found = min(same, key=lambda row: abs(row.position - use.position), default=None)
            found = found or by_text.get(use.text_key)
            if found is None and id and (edit := _edit_of(use, texts(id))):
                found = own[edit.position]
            if found:
                heat[found].update(asking_of[answer] for answer in self._uses[use])
        return Counter({row: len(askings) for row, askings in heat.items()})


def _edit_of(use: Use, passages: Sequence[Passage]) -> Passage | None:
    """Returns the passage with most of its words, or else the only one under its heading."""
    sketch = set(use.sketch.split())
    shared = {passage: len(sketch & word_hashes(passage.text)) for passage in passages}
    alike = [passage for passage, count in shared.items() if count >= SAME_WORDS * len(sketch)]
    if alike:
        return max(alike, key=lambda p: (shared[p], -abs(p.position - use.position)))
    section = [passage for passage in passages if passage.title == use.title]
    return section[0] if len(section) == 1 else None
