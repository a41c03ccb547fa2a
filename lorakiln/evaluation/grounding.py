"""Measures, without a judge, how an answer and its passages bear on the question."""

from collections.abc import Sequence
from statistics import fmean

from lorakiln.evaluation.metrics import score
from lorakiln.schemas.records import Hit, Question
from lorakiln.text.english import stems
from lorakiln.text.sentences import sentences

FAITHFUL_SHARE = 0.8


def faithfulness(answer: str, hits: Sequence[Hit]) -> float:
    """Returns the share of the answer's sentences that one passage has nearly all the words of."""
    known = [stems(hit.passage.titled) for hit in hits]
    claims = list(filter(None, map(stems, sentences(answer))))
    held = [any(len(c & text) >= FAITHFUL_SHARE * len(c) for text in known) for c in claims]
    return fmean(held) if held else 0


def context_precision(question: Question, hits: Sequence[Hit]) -> float:
    """Returns the hits' average precision. Gold documents count, or else texts with an answer."""

    def is_relevant(hit: Hit) -> bool:
        if question.documents and question.answers:
            return hit.passage.document in question.documents
        return score(hit.passage.titled, question.answers).contains

    ranks = [rank for rank, hit in enumerate(hits, start=1) if is_relevant(hit)]
    return fmean(n / rank for n, rank in enumerate(ranks, start=1)) if ranks else 0


def context_recall(question: Question, hits: Sequence[Hit]) -> float:
    """Returns the share of a gold answer's content words that the hits have."""
    known = stems(" ".join(hit.passage.titled for hit in hits))
    golds = filter(None, map(stems, question.answers))
    return max((len(gold & known) / len(gold) for gold in golds), default=0)
