"""Groups the answers that several modes gave to one question, as they do side by side."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import starmap
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from lorakiln.question_log.rows import IS_ANSWER

TOGETHER = timedelta(minutes=5)
"""Within this time, the same words from one key in another mode are the same asking."""


class LoggedAnswer(NamedTuple):
    time: datetime
    id: str
    asked: str
    question: str
    mode: str
    answered: bool
    supported: bool
    key_name: str | None


class Askings:
    """Collects a log's answers. An asking has at most one of each mode, so a repeat is another."""

    def __init__(self) -> None:
        self._replies: dict[tuple[str | None, str], list[LoggedAnswer]] = defaultdict(list)

    def add(self, table: pa.Table) -> None:
        answers = table.filter(IS_ANSWER)
        columns = answers.select(LoggedAnswer._fields).to_pydict()
        columns["asked"] = pc.coalesce(answers["asked"], answers["question"]).to_pylist()
        for reply in starmap(LoggedAnswer, zip(*columns.values(), strict=True)):
            self._replies[reply.key_name, reply.asked].append(reply)

    def __iter__(self) -> Iterator[list[LoggedAnswer]]:
        for replies in self._replies.values():
            askings: list[list[LoggedAnswer]] = []
            following = Counter[str]()  # for each mode, the first asking that it may still join
            for reply in sorted(replies, key=lambda each: each.time):
                n = following[reply.mode]
                while n < len(askings) and reply.time - askings[n][0].time > TOGETHER:
                    n += 1
                if n == len(askings):
                    askings.append([])
                askings[n].append(reply)
                following[reply.mode] = n + 1
            yield from askings


def unanswered(asking: list[LoggedAnswer]) -> str | None:
    """Returns the question if a mode found no answer, and the others had no support for theirs."""
    if any(reply.supported and reply.answered for reply in asking):
        return None
    return next((reply.question for reply in asking if not reply.answered), None)
