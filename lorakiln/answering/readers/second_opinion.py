"""Has a second reader confirm or replace a span of which the first is only fairly sure."""

from collections import Counter
from typing import TYPE_CHECKING

from lorakiln.text.english import CODE, content_words, locate, with_whole_code

if TYPE_CHECKING:
    from lorakiln.models.seq2seq_reader import Seq2SeqReader

GUESS, HIGHEST = 0.1, 0.88
"""The second reader is asked between these confidences. Below them, no span is worth giving."""
CONFIRMABLE = 0.45
"""The second reader never declines, so its agreement counts only from this confidence up."""
DOUBT_LEFT = 0.35
"""The share of the doubt that remains when the two agree."""
DISPUTED = 0.55
"""The highest confidence when the two differ. The second is then more often right."""


def reconsidered(
    reader: "Seq2SeqReader", question: str, text: str, span: tuple[int, int], confidence: float
) -> tuple[tuple[int, int], float]:
    """Returns the span of the text to answer with, and the confidence in it."""
    chosen = text[slice(*span)]
    if not GUESS <= confidence < HIGHEST or CODE.search(chosen):  # it can't spell code
        return span, confidence
    if not (said := reader.answer(question, text)):
        return span, confidence
    first, second = Counter(content_words(chosen)), Counter(content_words(said))
    if 4 * (first & second).total() >= first.total() + second.total():  # an F1 of 0.5
        return span, 1 - (1 - confidence) * DOUBT_LEFT if confidence >= CONFIRMABLE else confidence
    found = locate(said, text)
    return with_whole_code(text, *found) if found else span, min(confidence, DISPUTED)
