"""Says which columns a table needs, and tells documents from questions by them."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from lorakiln.formats.errors import FormatError
from lorakiln.formats.tables.rows import Values, column_name, field

ID_COLUMNS = ("id", "_id")
TEXT_COLUMNS = ("text", "contents", "content")
METADATA_COLUMN = "metadata"
ANSWER_COLUMNS = ("answers", "possible_answers", "golden_answers", "answer")
PARAGRAPH_COLUMNS = ("context", "supporting_facts", "paragraphs")
_QUESTION_COLUMNS = ("question", "documents", *ID_COLUMNS, *ANSWER_COLUMNS, *PARAGRAPH_COLUMNS)
_JUDGEMENT_COLUMNS = {"query-id", "corpus-id"}
_ROUNDED = re.compile(r"\d[.,]\d+E\+\d\d")


class QuestionColumns:
    wanted: Collection[str] = _QUESTION_COLUMNS
    ids: Collection[str] = (*ID_COLUMNS, "documents")
    texts: Collection[str] = ("question",)

    def missing(self, names: Collection[str]) -> list[str]:
        return _missing(names, {"question": ("question",), "answers": ANSWER_COLUMNS})

    def fix(self, missing: list[str]) -> str:
        return "name them so in the header"

    def lacks_id(self, names: Collection[str]) -> bool:
        return False


class ScoredColumns(QuestionColumns):
    """The columns of a file for `eval`, in which no question need have an answer."""

    def missing(self, names: Collection[str]) -> list[str]:
        only_questions = {"question", *ID_COLUMNS, "near", "documents"}.issuperset(names)
        return [m for m in super().missing(names) if m == "question" or not only_questions]


class PairColumns(QuestionColumns):
    wanted: Collection[str] = ("question", "answer", "document")
    ids = ("document",)
    needed: Collection[str] = ("question", "answer")

    def missing(self, names: Collection[str]) -> list[str]:
        return [name for name in self.needed if name not in names]


class AugmentationColumns(PairColumns):
    needed = ("document", "question", "answer")
    wanted = (*needed, "position", "text_key")


@dataclass(frozen=True)
class DocumentColumns:
    """Finds the id, title and text columns: those named in the settings, or else the usual."""

    id_column: str | None = None
    title_column: str | None = None
    text_column: str | None = None
    metadata_columns: tuple[str, ...] = ()

    @cached_property
    def _roles(self) -> dict[str, tuple[str, ...]]:
        roles = {
            "id": (self.id_column, ID_COLUMNS),
            "title": (self.title_column, ("title",)),
            "text": (self.text_column, TEXT_COLUMNS),
        }
        return {
            role: (column_name(named), *usual) if named else usual
            for role, (named, usual) in roles.items()
        }

    @cached_property
    def metadata(self) -> list[str]:
        return list(map(column_name, self.metadata_columns))

    @cached_property
    def wanted(self) -> Collection[str]:
        kept = (METADATA_COLUMN, *self.metadata)
        return _JUDGEMENT_COLUMNS.union(_QUESTION_COLUMNS, kept, *self._roles.values())

    @property
    def ids(self) -> Collection[str]:
        return self._roles["id"]

    @property
    def texts(self) -> Collection[str]:
        return self._roles["text"]

    def of(self, role: str, names: Collection[str]) -> tuple[str, ...]:
        """Returns the columns that may have the role `id`, `title` or `text`, best first."""
        first, *_ = columns = self._roles[role]
        is_named = first not in (*ID_COLUMNS, *TEXT_COLUMNS)
        return (first,) if is_named and first in names else columns

    def missing(self, names: Collection[str]) -> list[str]:
        if self.are_questions(names) or are_judgements(names):
            return []
        return _missing(names, {"text": self._roles["text"]})

    def fix(self, missing: list[str]) -> str:
        return f"say which to use with --set source.{missing[0]}_column=NAME"

    def lacks_id(self, names: Collection[str]) -> bool:
        """Returns whether a table of documents with these columns has none for their ids."""
        has_id = any(name in names for name in self.ids)
        return not (has_id or self.are_questions(names) or are_judgements(names))

    def are_questions(self, names: Collection[str]) -> bool:
        has_text = any(name in names for name in self.texts)
        return not has_text and not QuestionColumns().missing(names)


Columns = DocumentColumns | QuestionColumns


def are_judgements(names: Collection[str]) -> bool:
    """Detects BEIR's qrels, which pair each query with its documents."""
    return _JUDGEMENT_COLUMNS.issubset(names)


def check_header(names: Collection[str], columns: Columns) -> None:
    if missing := columns.missing(names):
        needs = f"the {'columns' if len(missing) > 1 else 'column'} {' and '.join(missing)}"
        has = ", ".join(filter(None, names))[:300] or "none"
        raise FormatError(f"it needs {needs}, but has {has}; {columns.fix(missing)}")


def row_id(values: Values, names: tuple[str, ...]) -> str:
    id = field(values, names)
    if not id.strip():
        raise FormatError("the id is empty")
    if _ROUNDED.fullmatch(id):
        raise FormatError(f"a spreadsheet has rounded the id to {id}; save that column as text")
    return id


def _missing(names: Collection[str], roles: dict[str, tuple[str, ...]]) -> list[str]:
    return [role for role, usual in roles.items() if not any(name in names for name in usual)]
