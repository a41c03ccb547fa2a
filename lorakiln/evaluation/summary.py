"""Boils predictions down to scores, comparisons, retrieval's recall and the bake's payback."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean

from lorakiln.evaluation.statistics import difference, estimate, ratio
from lorakiln.schemas.records import Hit, Question
from lorakiln.schemas.scores import Comparison, ModeScores, Payback, Prediction, Retrieval
from lorakiln.serving.snapshot import SnapshotView

_BASELINES = ("context", "wrong-adapter", "closed-book", "gold-adapter", "da-rag", "da-rag-pairs")
_COMPARED = [
    *(("parametric", baseline) for baseline in _BASELINES),
    ("auto", "context"),
    ("auto", "parametric"),
    ("combine", "context"),
    ("combine", "parametric"),
    ("gold-adapter", "gold-context"),
    ("context", "closed-book"),
]
TRAINING_COST = 2
"""Of a token, in tokens read: one pass forward, and one back through frozen weights."""


def percent(predictions: Sequence[Prediction], measure: str) -> list[float]:
    return [100 * getattr(prediction, measure) for prediction in predictions]


def mode_scores(
    questions: Sequence[Question], predictions: Sequence[Prediction], latency: float, seconds: float
) -> ModeScores:
    cites_gold = [
        100 * any(citation.document in question.documents for citation in prediction.citations)
        for question, prediction in zip(questions, predictions, strict=True)
        if prediction.contains and question.documents
    ]
    return ModeScores(
        exact_match=estimate(percent(predictions, "exact_match")),
        f1=estimate(percent(predictions, "f1")),
        contains=estimate(percent(predictions, "contains")),
        prompt_tokens=fmean(prediction.prompt_tokens for prediction in predictions),
        latency=latency,
        seconds_per_question=seconds,
        abstained=fmean(percent(predictions, "abstained")),
        supported=fmean(100 * bool(prediction.citations) for prediction in predictions),
        cites_gold=fmean(cites_gold) if cites_gold else None,
    )


def comparisons(by_mode: Mapping[str, Sequence[Prediction]]) -> list[Comparison]:
    return [compare(by_mode[a], by_mode[b]) for a, b in _COMPARED if {a, b} <= by_mode.keys()]


def compare(ours: Sequence[Prediction], baseline: Sequence[Prediction]) -> Comparison:
    f1, contains = ((percent(ours, m), percent(baseline, m)) for m in ("f1", "contains"))
    return Comparison(
        mode=ours[0].mode,
        baseline=baseline[0].mode,
        f1=difference(*f1),
        contains=difference(*contains),
        f1_ratio=ratio(*f1),
        contains_ratio=ratio(*contains),
    )


def retrieval(questions: Sequence[Question], hits: Sequence[Sequence[Hit]]) -> Retrieval | None:
    """Measures recall. A question that needs two documents, and gets one, counts as half."""
    known = [(set(q.documents), h) for q, h in zip(questions, hits, strict=True) if q.documents]

    def recalls(k: int | None) -> list[float]:
        return [
            100 * len(gold & {hit.passage.document for hit in found[:k]}) / len(gold)
            for gold, found in known
        ]

    return Retrieval(len(known), estimate(recalls(1)), estimate(recalls(None))) if known else None


def payback(view: SnapshotView, modes: Mapping[str, ModeScores]) -> Payback | None:
    if not {"parametric", "context"} <= modes.keys():
        return None
    adapters = {row.adapter for row in view.catalog.rows() if row.adapter}
    trained, spent = sum(a.fit.tokens for a in adapters), view.snapshot.bake_seconds
    seconds = modes["context"].seconds_per_question - modes["parametric"].seconds_per_question
    tokens = modes["context"].prompt_tokens - modes["parametric"].prompt_tokens
    return Payback(
        bake_seconds=spent,
        seconds_saved=seconds,
        questions_by_seconds=math.ceil(spent / seconds) if spent and seconds > 0 else None,
        trained_tokens=trained,
        tokens_saved=tokens,
        questions_by_tokens=math.ceil(TRAINING_COST * trained / tokens) if tokens > 0 else None,
    )
