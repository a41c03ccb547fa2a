"""Has a second reader confirm or replace a span of which the first is only fairly sure."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from lorakiln.answering.readers.extractor import Extract, Piece, Text
from lorakiln.text.english import CODE, content_words, locate, with_whole_code
from lorakiln.text.segments import segments

if TYPE_CHECKING:
    from lorakiln.models.seq2seq_reader import Seq2SeqReader

GUESS, HIGHEST = 0.1, 0.88
"""It is asked between these confidences. Below them, no span is worth giving."""
CONFIRMABLE = 0.45
"""It never declines, so its agreement counts only from this confidence up."""
DOUBT_LEFT = 0.35
"""This share of the doubt remains when the two agree."""
DISPUTED = 0.55
"""This is the confidence when they don't. The second is then more often the right one."""


def reconsidered(
    reader: "Seq2SeqReader", question: str, texts: Sequence[Text], extract: Extract
) -> Extract:
    source, start, end = extract.pieces[0]
    text = texts[source].text
    is_open = extract.is_span and GUESS <= extract.confidence < HIGHEST
    if not is_open or CODE.search(text[start:end]):  # it can't spell code
        return extract
    if not (said := reader.answer(question, text)):
        return extract
    first, second = Counter(content_words(text[start:end])), Counter(content_words(said))
    if 4 * (first & second).total() >= first.total() + second.total():  # an F1 of 0.5
        left = DOUBT_LEFT if extract.confidence >= CONFIRMABLE else 1
        return replace(extract, confidence=1 - (1 - extract.confidence) * left)
    disputed = replace(extract, confidence=min(extract.confidence, DISPUTED))
    if not (found := locate(said, text)):
        return disputed
    start, end = with_whole_code(text, *found)
    around = (each for each in segments(text) if each.start < end and start < each.end)
    context = [Piece(source, each.start, each.end) for each in around]
    return replace(disputed, pieces=[Piece(source, start, end)], context=context)
