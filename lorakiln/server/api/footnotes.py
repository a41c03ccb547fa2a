"""Puts an answer's citations in its text, as Markdown, for clients that drop our extra fields."""

import re
from dataclasses import replace

from lorakiln.schemas.escaping import escaped_line
from lorakiln.schemas.records import CORRECTION_ID
from lorakiln.schemas.results import Answer, Citation

_HEADING = "\n\nSources:\n"
_MARKUP = re.compile(r"[\\\[\]<>*_`]")


def with_footnotes(answer: Answer) -> Answer:
    if not answer.citations:
        return answer
    shown = " ".join(answer.answer.split())
    notes = dict.fromkeys(_note(each, shown) for each in answer.citations)
    return replace(answer, answer=answer.answer + _HEADING + "\n".join(notes))


def without_footnotes(text: str) -> str:
    """Returns the answer alone, of a reply that a client has sent back."""
    answer, heading, notes = text.rpartition(_HEADING)
    return answer if heading and notes.startswith("- `") else text


def _note(citation: Citation, shown: str) -> str:
    """Names the passage, and quotes its sentence unless the answer has."""
    id, sentence = escaped_line(citation.document), " ".join(citation.sentence.split())
    ticks = "`" * (1 + max(map(len, re.findall("`+", id)), default=0))
    note = f"- {ticks} {id} {ticks}" if "`" in id else f"- `{id}`"
    if not id.startswith(CORRECTION_ID):
        note += f", passage {citation.passage}"
    quoted = _MARKUP.sub(r"\\\g<0>", sentence)
    return note if sentence in shown else f'{note}: "{quoted}"'
