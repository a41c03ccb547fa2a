"""Defines what a question log shows. `questions --json` prints these same fields."""

from dataclasses import dataclass
from typing import Literal

from lorakiln.schemas.results import Numbered

Rating = Literal["up", "down"]

DEFAULT_LOG_DAYS = 30
DEFAULT_TOP = 20
BREAK_EVEN = 90
"""About this many questions repay a passage's bake, by the tokens that they needn't prefill."""
LOG_SUFFIXES = (".question-log.parquet", ".question-log")
"""A log's tables and its notes end in these. A file that does is never read as a source."""


@dataclass(frozen=True)
class HotPassage(Numbered):
    document: str
    position: int
    questions: int
    """Counts the questions whose answers drew on it."""
    baked: bool
    repaid: bool
    """Says whether its questions have reached `break_even`."""


@dataclass(frozen=True)
class Unanswered:
    question: str
    """Gives one wording of those that differ only in case, spacing and punctuation."""
    count: int


@dataclass(frozen=True)
class Disliked:
    id: str
    time: str
    question: str
    answer: str
    comment: str
    documents: list[str]


@dataclass(frozen=True)
class QuestionsReport:
    snapshot: int
    questions: int
    answered: int
    up: int
    down: int
    hot: list[HotPassage]
    unanswered: list[Unanswered]
    disliked: list[Disliked]
    """The latest rating comes first."""
    problems: list[str]
    """Names the damaged files, which were skipped."""
    break_even: int = BREAK_EVEN
