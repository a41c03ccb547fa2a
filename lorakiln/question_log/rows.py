"""Defines the log's one table, in which a row is an answer or a rating of one."""

import zlib
from collections.abc import Sequence, Set
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from lorakiln.schemas.keys import text_key
from lorakiln.schemas.questions import Rating
from lorakiln.schemas.results import Answer, Source
from lorakiln.text.sentences import words

MAX_CHARACTERS = 4000
"""A longer text is cut, so that a bound on the buffer's rows bounds its memory too."""
SKETCH_WORDS = 16

_PASSAGE = pa.struct(
    {
        "document": pa.string(),
        "position": pa.int32(),
        "title": pa.string(),
        "route": pa.string(),
        "reason": pa.string(),
        "score": pa.float64(),
        "used": pa.bool_(),
        "text_key": pa.string(),
        "sketch": pa.string(),
        "version": pa.string(),
        "corrects": pa.string(),
    }
)
SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "kind": pa.string(),
        "time": pa.timestamp("us", "UTC"),
        "question": pa.string(),
        "answer": pa.string(),
        "mode": pa.string(),
        "route": pa.string(),
        "abstained": pa.bool_(),
        "answered": pa.bool_(),
        "supported": pa.bool_(),
        "confidence": pa.float64(),
        "seconds": pa.float64(),
        "snapshot": pa.int64(),
        "passages": pa.list_(_PASSAGE),
        "rating": pa.string(),
        "comment": pa.string(),
        "asked": pa.string(),
        "key_name": pa.string(),
    }
)
IS_ANSWER = pc.field("kind") == "answer"


@dataclass
class LoggedPassage:
    document: str
    position: int
    title: str
    route: str | None
    reason: str | None
    score: float
    used: bool
    text_key: str
    sketch: str
    """Holds the least hashes of its words, by which it is recognised after an edit."""
    version: str | None = None
    """Gives its document's hash, by which a tombstone knows the document under a former id."""
    corrects: str | None = None
    """Names a correction's document, whose hash `version` then is."""


@dataclass(frozen=True)
class Row:
    id: str
    kind: Literal["answer", "feedback"]
    time: datetime = field(default_factory=lambda: datetime.now(UTC))
    question: str | None = None
    answer: str | None = None
    mode: str | None = None
    route: str | None = None
    abstained: bool | None = None
    answered: bool | None = None
    """Is False for an abstention, and for a reply of only the nearest text."""
    supported: bool | None = None
    confidence: float | None = None
    seconds: float | None = None
    snapshot: int | None = None
    passages: list[LoggedPassage] = field(default_factory=list)
    rating: str | None = None
    comment: str | None = None
    asked: str | None = None
    """Gives the user's own words, if `question` is a rewriting of them."""
    key_name: str | None = None


def answer_row(
    id: str, asked: str, answer: Answer, seconds: float, key_name: str | None = None
) -> Row:
    used = _used(answer)
    passages = [_logged(source, n in used) for n, source in enumerate(answer.sources)]
    routes = {each.route for each in passages if each.used} - {"unused", None}
    return Row(
        _storable(id),
        "answer",
        question=_storable(answer.standalone_question or asked),
        answer=_storable(answer.answer),
        mode=answer.mode,
        route="both" if len(routes) > 1 else next(iter(routes), None),
        abstained=bool(answer.abstained),
        answered=not (answer.abstained or answer.doubt == "nearest"),
        supported=bool(answer.supported),
        confidence=float(answer.confidence),
        seconds=float(seconds),
        snapshot=answer.snapshot,
        passages=passages,
        asked=answer.standalone_question and _storable(asked),
        key_name=key_name,
    )


def feedback_row(id: str, rating: Rating, comment: str, key_name: str | None) -> Row:
    id, given, comment = map(_storable, (id, rating, comment))
    return Row(id, "feedback", rating=given, comment=comment, key_name=key_name)


def table_of(rows: Sequence[Row]) -> pa.Table:
    return pa.Table.from_pylist(list(map(asdict, rows)), SCHEMA)


def ids_of(table: pa.Table, condition: pc.Expression) -> set[str]:
    return set(table.filter(condition)["id"].to_pylist())


def keys_of(table: pa.Table) -> list[str]:
    """Returns what tells each row from all others."""
    time = table["time"].cast(pa.int64()).cast(pa.string())
    keys = pc.binary_join_element_wise(table["kind"], table["id"], time, " ")
    return list(keys.to_pylist())


def first_seen(table: pa.Table, seen: set[str]) -> pa.Table:
    """Drops the rows that were seen before, as an interrupted merge leaves them in two files."""
    fresh = []
    for key in keys_of(table):
        fresh.append(key not in seen)
        seen.add(key)
    return table.filter(pa.array(fresh, pa.bool_()))


def without(table: pa.Table, ids: Set[str]) -> pa.Table:
    # Arrow's `is_in` would hash all of the ids anew for each small file.
    return table.filter(pa.array([id not in ids for id in table["id"].to_pylist()], pa.bool_()))


def passages_of(table: pa.Table) -> pa.Table:
    """Returns a row for each passage of each answer, with the answer's id and time."""
    lists = table["passages"].combine_chunks()
    passages, parents = pa.Table.from_struct_array(lists.flatten()), pc.list_parent_indices(lists)
    for name in ("id", "time"):
        passages = passages.append_column(name, table[name].take(parents))
    return passages


def word_hashes(text: str) -> set[str]:
    return {f"{zlib.crc32(word.encode()):08x}" for word in words(text)}


def _used(answer: Answer) -> set[int]:
    """Returns the sources that the answer cites, or without citations the best that it had."""
    if [(s.route, s.reason) for s in answer.sources[:1]] == [("unused", "unbaked")]:
        return {0}  # `parametric` abstains without its adapter, so it would stay cold for ever
    had = [n for n, source in enumerate(answer.sources) if source.route != "unused"]
    return set() if answer.abstained else {c.source for c in answer.citations} or set(had[:1])


def _logged(source: Source, used: bool) -> LoggedPassage:
    sketch = sorted(word_hashes(source.text))[:SKETCH_WORDS] if used else []
    return LoggedPassage(
        document=_storable(source.document),
        position=source.position,
        title=_storable(source.title),
        route=source.route,
        reason=source.reason,
        score=float(source.score),
        used=used,
        text_key=text_key(source.title, source.text, source.kind),
        sketch=" ".join(sketch),
    )


def _storable(text: str) -> str:
    cut = text if len(text) <= MAX_CHARACTERS else f"{text[:MAX_CHARACTERS]}\u2026"
    return cut.encode(errors="backslashreplace").decode()
