"""Boils predictions down to scores, comparisons, retrieval's recall and the bake's payback."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import astuple
from statistics import fmean
from typing import NamedTuple

from lorakiln.answering.snapshot import SnapshotView
from lorakiln.evaluation.statistics import difference, estimate, ratio
from lorakiln.schemas.asking import only_adapters
from lorakiln.schemas.records import Hit, Question
from lorakiln.schemas.scores import (
    Comparison,
    Coverage,
    Grades,
    JudgeScores,
    ModeScores,
    Payback,
    Prediction,
    Repayment,
    Retrieval,
)
from lorakiln.store.runs import succeeded

_BASELINES = ("context", "wrong-adapter", "closed-book", "gold-adapter", "da-rag", "da-rag-pairs")
_COMPARED = [
    *(("parametric", baseline) for baseline in _BASELINES),
    ("auto", "context"),
    ("auto", "parametric"),
    ("auto", "reader"),
    ("parametric", "reader"),
    ("combine", "context"),
    ("combine", "parametric"),
    ("gold-adapter", "gold-context"),
    ("context", "closed-book"),
]
RIGHT_F1 = 0.5
COVERAGES = 5
TRAINING_COST = 2
"""A trained token costs as much as this many read: a pass forward, and one back."""


class QuestionTime(NamedTuple):
    """Gives what a question takes in a batch."""

    clock: float
    cpu: float


def percent(predictions: Sequence[Prediction], measure: str) -> list[float]:
    return [100 * float(getattr(prediction, measure)) for prediction in predictions]


def mode_scores(
    questions: Sequence[Question],
    predictions: Sequence[Prediction],
    latency: float,
    seconds: QuestionTime,
) -> ModeScores:
    cites_gold = [
        any(citation.document in question.documents for citation in prediction.citations)
        for question, prediction in zip(questions, predictions, strict=True)
        if prediction.contains and question.documents
    ]
    scored = _answerable(questions, predictions)
    given = [prediction for prediction in scored if not prediction.abstained]
    unanswerable = [p for q, p in zip(questions, predictions, strict=True) if not q.answers]
    return ModeScores(
        exact_match=estimate(percent(scored, "exact_match") or [0]),
        f1=estimate(percent(scored, "f1") or [0]),
        contains=estimate(percent(scored, "contains") or [0]),
        prompt_tokens=fmean(prediction.prompt_tokens for prediction in predictions),
        latency=latency,
        seconds_per_question=seconds.clock,
        cpu_seconds=seconds.cpu,
        abstained=_share(p.abstained for p in scored) or 0,
        supported=_share(p.supported for p in scored) or 0,
        cites_gold=_share(cites_gold),
        right_if_supported=_share(is_right(p) for p in scored if p.supported),
        by_adapter=_share(map(is_by_adapter, scored)) or 0,
        right_if_by_adapter=_share(is_right(p) for p in scored if is_by_adapter(p)),
        declined=_share(not p.supported for p in unanswerable),
        coverage=coverage(predictions),
        faithfulness=_share(p.faithfulness for p in given),
        answer_relevance=_share(p.answer_relevance for p in given),
        context_precision=_share(p.context_precision for p in scored) or 0,
        context_recall=_share(p.context_recall for p in scored) or 0,
        judge=_judged([p.grades for p in predictions if p.grades]),
    )


def is_right(prediction: Prediction) -> bool:
    return prediction.f1 >= RIGHT_F1


def is_by_adapter(prediction: Prediction) -> bool:
    return only_adapters(source.route for source in prediction.sources)


def coverage(predictions: Sequence[Prediction]) -> list[Coverage]:
    """Ranks answers by confidence, and keeps ties together. No unanswerable one is ever right."""
    ranked = sorted((p.confidence for p in predictions), reverse=True)
    floors = (ranked[math.ceil(len(ranked) * n / COVERAGES) - 1] for n in range(1, COVERAGES + 1))
    kept = {floor: [p for p in predictions if p.confidence >= floor] for floor in floors}
    return [
        Coverage(100 * len(own) / len(ranked), 100 * fmean(map(is_right, own)), floor)
        for floor, own in kept.items()
    ]


def _judged(grades: Sequence[Grades]) -> JudgeScores | None:
    shares = (100 * fmean(column) for column in zip(*map(astuple, grades), strict=True))
    return JudgeScores(len(grades), *shares) if grades else None


def _share(values: Iterable[float]) -> float | None:
    """Returns the mean as a percentage, or None if there are no values."""
    percentages = [100 * float(value) for value in values]
    return fmean(percentages) if percentages else None


def _answerable(
    questions: Sequence[Question], predictions: Sequence[Prediction]
) -> list[Prediction]:
    return [p for question, p in zip(questions, predictions, strict=True) if question.answers]


def comparisons(
    questions: Sequence[Question], by_mode: Mapping[str, Sequence[Prediction]]
) -> list[Comparison]:
    scored = {mode: _answerable(questions, own) for mode, own in by_mode.items()}
    return [compare(scored[a], scored[b]) for a, b in _COMPARED if scored.get(a) and scored.get(b)]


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


def bake_seconds(view: SnapshotView) -> float | None:
    """Adds to the snapshot's time that of bakes which committed nothing, as their work is kept."""
    runs, snapshot = view.store.runs, view.snapshot
    failed = runs.read(name for name in runs.names() if not succeeded(name))
    uncommitted = sum(
        figures.seconds
        for run in failed
        if not run.committed and run.finished <= snapshot.created
        for stage, figures in run.stages.items()
        if stage in ("augment", "train")
    )
    return ((snapshot.bake_seconds or 0) + uncommitted) or None


def repayment(modes: Mapping[str, ModeScores], spent: float | None) -> dict[str, Repayment]:
    def of(own: ModeScores) -> Repayment:
        saved = modes["reader"].seconds_per_question - own.seconds_per_question
        saved = saved if own.by_adapter else 0  # without adapters, any difference is noise
        return Repayment(saved, _repaid_after(spent, saved))

    return {m: of(modes[m]) for m in ("auto", "parametric") if {m, "reader"} <= modes.keys()}


def _repaid_after(spent: float | None, saved: float) -> int | None:
    return math.ceil(spent / saved) if spent and saved > 0 else None


def payback(
    view: SnapshotView, modes: Mapping[str, ModeScores], spent: float | None
) -> Payback | None:
    if not {"parametric", "context"} <= modes.keys():
        return None
    adapters = {row.adapter for row in view.catalog.rows() if row.adapter}
    trained = sum(a.fit.tokens for a in adapters)
    seconds = modes["context"].seconds_per_question - modes["parametric"].seconds_per_question
    tokens = modes["context"].prompt_tokens - modes["parametric"].prompt_tokens
    return Payback(
        bake_seconds=spent,
        seconds_saved=seconds,
        questions_by_seconds=_repaid_after(spent, seconds),
        trained_tokens=trained,
        tokens_saved=tokens,
        questions_by_tokens=math.ceil(TRAINING_COST * trained / tokens) if tokens > 0 else None,
    )
