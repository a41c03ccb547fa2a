"""An evaluation as one HTML page that needs nothing else, and runs no script."""

from collections import defaultdict
from dataclasses import dataclass
from importlib.resources import files
from statistics import fmean

import jinja2

from lorakiln.answering.snapshot import SnapshotView
from lorakiln.evaluation.controls import Controls
from lorakiln.schemas.records import Fit, Passage, Question
from lorakiln.schemas.scores import Evaluation, Prediction

WORST_PASSAGES = 10
RECALL_BINS = 10


@dataclass(frozen=True)
class _Standing:
    passage: Passage
    fit: Fit | None
    state: str
    questions: list[Question]
    f1: float | None


def render_report(evaluation: Evaluation, view: SnapshotView) -> str:
    answers: dict[str, dict[str, Prediction]] = defaultdict(dict)
    for prediction in evaluation.predictions:
        answers[prediction.id][prediction.mode] = prediction
    judged = next((m for m in ("gold-adapter", "parametric") if m in evaluation.modes), None)
    rows = {(row.document, row.position): row for row in view.catalog.rows()}
    used = {(s.document, s.position) for p in evaluation.predictions for s in p.sources}
    cited = sorted(used, key=lambda place: rows[place].vector_id)  # reads each part once

    asked: dict[tuple[str, int], list[Question]] = defaultdict(list)
    controls = Controls(view)
    for question in evaluation.questions if judged else ():
        for hit in controls.gold(question):
            asked[hit.passage.document, hit.passage.position].append(question)

    def f1(place: tuple[str, int]) -> float | None:
        scores = [100 * answers[question.id][judged or ""].f1 for question in asked.get(place, ())]
        return fmean(scores) if scores else None

    def badness(place: tuple[str, int]) -> tuple[float, float]:
        adapter = rows[place].adapter
        return f1(place) or 0, (adapter.fit.recall or 0) if adapter else -1

    def standing(place: tuple[str, int]) -> _Standing:
        row = rows[place]
        passage = view.catalog.hit(row.vector_id).passage
        fit = row.adapter.fit if row.adapter else None
        return _Standing(passage, fit, row.state, asked.get(place, []), f1(place))

    recalls = [0] * RECALL_BINS
    for adapter in {row.adapter for row in rows.values() if row.adapter}:
        if adapter.fit.recall is not None:
            recalls[min(int(adapter.fit.recall * RECALL_BINS), RECALL_BINS - 1)] += 1

    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    template = environment.from_string((files(__package__) / "report.html").read_text("utf-8"))
    return template.render(
        evaluation=evaluation,
        snapshot=view.snapshot,
        answers=answers,
        judged=judged if asked else None,
        worst=list(map(standing, sorted(asked or rows, key=badness)[:WORST_PASSAGES])),
        recalls=recalls,
        anchors={place: number for number, place in enumerate(cited)},
        cited=[view.catalog.hit(rows[place].vector_id).passage for place in cited],
    )
