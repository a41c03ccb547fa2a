"""Reads the paragraphs that HotpotQA, 2WikiMultihopQA and PopQA carry beside their questions."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from lorakiln.formats.errors import FormatError
from lorakiln.formats.tables.columns import TEXT_COLUMNS
from lorakiln.formats.tables.rows import Values, as_text
from lorakiln.formats.text import normalized, one_line


@dataclass(frozen=True)
class Paragraph:
    id: str
    title: str
    text: str
    supports: bool  # the question needs it


class Paragraphs:
    """Gives ids to one file's paragraphs: the title, or `title#2` for a second text under it."""

    def __init__(self) -> None:
        self._numbers: dict[str, dict[str, int]] = {}

    def of(self, values: Values) -> list[Paragraph]:
        try:
            found = list(_paragraphs(values))
        except (TypeError, KeyError, IndexError, AttributeError, ValueError):
            raise FormatError(
                "its paragraphs are neither HotpotQA's `context`, pairs of a title and sentences, "
                "nor `paragraphs`, objects with a title and a text"
            ) from None
        paragraphs = []
        for title, text, supports in found:
            numbers = self._numbers.setdefault(title, {})
            number = numbers.setdefault(text, len(numbers) + 1)
            id = title if title and number == 1 else f"{title}#{number}"
            paragraphs.append(Paragraph(id, title, text, supports))
        return paragraphs


def has_paragraphs(values: Values) -> bool:
    """Detects titled paragraphs beside a question, in a row that has no text of its own."""
    columns = (values.get("context"), values.get("paragraphs"))
    titled = any(
        "title" in each if isinstance(each, dict) else not any(isinstance(x, str) for x in each)
        for each in columns
        if isinstance(each, list | dict)
    )
    return titled and "question" in values and values.keys().isdisjoint(TEXT_COLUMNS)


def _paragraphs(values: Values) -> Iterator[tuple[str, str, bool]]:
    if not has_paragraphs(values):
        return
    for each in values.get("paragraphs") or []:
        text = as_text(each.get("text") or each["paragraph_text"], "text")
        title = one_line(as_text(each["title"], "title"))
        yield title, normalized(text), bool(each.get("is_supporting", True))
    gold = {title for title, _ in _pairs(values.get("supporting_facts"))}
    for title, sentences in _pairs(values.get("context")):
        text = " ".join(as_text(sentence, "a sentence").strip() for sentence in _list(sentences))
        yield one_line(as_text(title, "title")), normalized(text), title in gold


def _pairs(value: Any) -> list[Any]:
    """Returns (title, value) pairs, which Hugging Face's copies store as two parallel lists."""
    if isinstance(value, dict):
        (other,) = value.keys() - {"title"}
        return list(zip(value["title"], value[other], strict=True))
    return _list(value or [])


def _list(value: Any) -> list[Any]:
    if not isinstance(value, list):
        raise TypeError
    return value
