"""Varies a pair's question, so that an adapter learns its fact and not its wording."""

import random
import re

from lorakiln.queries.wording import wording
from lorakiln.schemas.records import Pair
from lorakiln.text.pair_index import PairIndex
from lorakiln.text.sentences import sentences, words

AS_WRITTEN, THINNED, QUOTING = 4, 4, 3
"""A pair has so many questions of each kind, of which an epoch draws one."""
_KEPT = 0.75
_ASKING = re.compile(r"\b(?:(?:how|what|which) \w+|who|when|where|why)\b", re.IGNORECASE)


def variants(pair: Pair, text: str, pairs: PairIndex, rng: random.Random) -> list[str]:
    """Returns the question as it is, with words left out, and in the words of the text.

    A yes, a no or a near miss keeps its question, since one word may be all that decides it. Nor
    does any other lose its negation, or what tells it from a question with another answer.
    """
    found = re.compile(rf"(?<!\w){re.escape(pair.answer)}(?!\w)", re.IGNORECASE)
    if set(words(pair.answer)[:1]) & {"yes", "no", "not"}:
        return [pair.question]
    questions = [pair.question] * AS_WRITTEN
    for thinned in (_thinned(pair.question, rng) for _ in range(THINNED)):
        same, other = pairs.nearness(thinned, pair.answer)
        questions.append(thinned if same > other else pair.question)
    asked = set(words(pair.question))
    prose = (each for each in sentences(text) if not each.startswith("|"))
    having = [s for s in prose if found.search(s) and len(pair.answer) < 0.6 * len(s)]
    if having:
        sentence = max(having, key=lambda each: len(asked.intersection(words(each))))
        before, after = found.split(sentence, maxsplit=1)
        questions += [_quoting(pair.question, before, after, rng) for _ in range(QUOTING)]
    is_negated = wording(pair.question).is_negated
    return [each for each in questions if wording(each).is_negated or not is_negated]


def _thinned(question: str, rng: random.Random) -> str:
    """Keeps the first two words, which say what is asked for, and all that have a digit."""
    said = question.removesuffix("?").split()
    if len(said) <= 4:
        return question
    rest = [word for word in said[2:] if rng.random() < _KEPT or re.search(r"\d", word)]
    return " ".join(said[:2] + rest) + ("?" if question.endswith("?") else "")


def _quoting(question: str, before: str, after: str, rng: random.Random) -> str:
    """Asks with the words around the answer, as someone who has the text in mind does."""
    around = before.split()[-rng.randint(2, 9) :] + after.split()[: rng.randint(1, 8)]
    kept = (word.strip(",.;()") for word in around if rng.random() < 0.85)
    opening = match[0].capitalize() if (match := _ASKING.search(question)) else "What"
    return " ".join([opening, *filter(None, kept)]) + "?"
