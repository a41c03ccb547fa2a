"""Renders an evaluation as one HTML page that needs nothing else, and runs no script."""

from collections import Counter, defaultdict
from importlib.resources import files
from statistics import fmean

import jinja2

from lorakiln.answering.snapshot import SnapshotView
from lorakiln.evaluation.controls import Controls
from lorakiln.schemas.scores import Evaluation, Prediction

WORST_PASSAGES = 10
RECALL_BINS = 10


def render_report(evaluation: Evaluation, view: SnapshotView) -> str:
    answers: dict[str, dict[str, Prediction]] = defaultdict(dict)
    for prediction in evaluation.predictions:
        answers[prediction.id][prediction.mode] = prediction
    judged = next((m for m in ("gold-adapter", "parametric") if m in evaluation.modes), None)
    rows = {(row.document, row.position): row for row in view.catalog.rows()}
    used = {(s.document, s.position) for p in evaluation.predictions for s in p.sources}
    cited = sorted(used, key=lambda place: rows[place].vector_id)  # reads each part once

    f1s: dict[tuple[str, int], list[float]] = defaultdict(list)  # by the gold passage
    controls = Controls(view)
    for question in evaluation.questions if judged else ():
        for hit in controls.gold(question):
            f1 = answers[question.id][judged or ""].f1
            f1s[hit.passage.document, hit.passage.position].append(100 * f1)

    def badness(place: tuple[str, int]) -> tuple[float, float]:
        adapter = rows[place].adapter
        return fmean(f1s.get(place, [0])), (adapter.fit.recall or 0) if adapter else -1

    worst = sorted(f1s or rows, key=badness)[:WORST_PASSAGES]
    adapters = {row.adapter for row in rows.values() if row.adapter}
    recalls = (each.fit.recall for each in adapters if each.fit.recall is not None)
    bins = Counter(min(int(recall * RECALL_BINS), RECALL_BINS - 1) for recall in recalls)
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    template = environment.from_string((files(__package__) / "report.html").read_text("utf-8"))
    return template.render(
        evaluation=evaluation,
        snapshot=view.snapshot,
        answers=answers,
        judged=judged if f1s else None,
        worst=[(rows[place], f1s.get(place, [])) for place in worst],
        recalls=[bins[n] for n in range(RECALL_BINS)],
        anchors={place: number for number, place in enumerate(cited)},
        cited=[rows[place] for place in cited],
        passage_of=lambda row: view.catalog.hit(row.vector_id).passage,
    )
