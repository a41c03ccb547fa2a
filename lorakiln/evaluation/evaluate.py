"""Evaluates a store: asks the questions in each mode, and scores the answers."""

import logging
import random
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, get_args

from lorakiln.answering.modes import MODES as METHODS
from lorakiln.answering.request import AskRequest, Query
from lorakiln.answering.snapshot import SnapshotView
from lorakiln.corpus.questions import read_questions
from lorakiln.evaluation import summary
from lorakiln.evaluation.controls import ANSWERED_AS
from lorakiln.evaluation.evaluator import Evaluator
from lorakiln.objects.locate import Location
from lorakiln.progress import StageProgress
from lorakiln.retrieval.filtering import Filter
from lorakiln.schemas import asking
from lorakiln.schemas.config import Precision
from lorakiln.schemas.errors import ConfigError, InputError, LorakilnError
from lorakiln.schemas.records import Question
from lorakiln.schemas.scores import Evaluation, ModeScores, Prediction
from lorakiln.schemas.settings import Layers
from lorakiln.schemas.trust import require_named
from lorakiln.text.sentences import words

if TYPE_CHECKING:
    from lorakiln.evaluation.judge import Judge

log = logging.getLogger(__name__)

MODES: tuple[asking.Mode | asking.Control, ...] = (
    *get_args(asking.Mode),
    *get_args(asking.Control),
)
DEFAULT_PROBES = 500
_FLOORS = ("closed-book", "wrong-adapter")
_USUAL = (*_FLOORS, "gold-adapter", "parametric", "context", "combine", "reader", "auto")


def evaluate(
    questions: Location | None,
    store: Location,
    modes: Sequence[str] | None = None,
    k: int | None = None,
    compose: asking.Rule | None = None,
    *,
    limit: int | None = None,
    max_tokens: int | None = None,
    base_model: Location | None = None,
    precision: Precision = "auto",
    config: Layers = None,
    documents: Iterable[str] | None = None,
    metadata: Mapping[str, Any] | None = None,
    judge: str | None = None,
    judge_model: str | None = None,
    progress: bool = True,
) -> Evaluation:
    """Scores the store on a questions file, or without one on its own held-out probes.

    `modes` may be `["all"]`. `limit` takes a seeded sample of the questions. `config`,
    `documents` and `metadata` are as for an `Engine`. `judge` is the URL of an OpenAI-compatible
    server, at which `judge_model` also grades each answer. A row without answers is unanswerable.
    """
    asking.require_positive("limit", limit)
    grader = _judge(judge, judge_model)
    only = Filter.of(documents, metadata)
    request = AskRequest("?", k=k, rule=compose, max_tokens=max_tokens, filter=only)
    view = SnapshotView(store, base_model, precision, config=config)
    settings = Query.of(request, view.settings)
    if questions is None:
        asked = probes(view, limit or DEFAULT_PROBES)
    else:
        asked = sample(unseen(view, read_questions(questions, unanswerable=True)), limit)
    if count := sum(not question.answers for question in asked):
        log.warning("%d questions have no answers, and are scored as unanswerable", count)
    chosen = _choose_modes([modes] if isinstance(modes, str) else modes, view, asked)
    if any(METHODS[ANSWERED_AS[mode]].reads for mode in chosen):
        require_named(view.settings.endpoint)  # before the other modes have taken their time

    evaluator = Evaluator(view, asked, settings, grader)
    predictions: dict[str, list[Prediction]] = {}
    scores: dict[str, ModeScores] = {}
    for mode in chosen:
        with StageProgress(mode, len(asked), progress) as bar:
            evaluator.load(mode)
            latency = evaluator.latency(mode)  # first, so that it also warms the models up
            predictions[mode], seconds = evaluator.predict(mode, bar.show)
        scores[mode] = summary.mode_scores(asked, predictions[mode], latency, seconds)
    spent = summary.bake_seconds(view)
    return Evaluation(
        snapshot=view.snapshot.number,
        probes=questions is None,
        k=settings.k,
        compose=settings.rule,
        modes=scores,
        comparisons=summary.comparisons(asked, predictions),
        retrieval=summary.retrieval(asked, evaluator.retrieved),
        payback=summary.payback(view, scores, spent),
        bake_seconds=spent,
        repayment=summary.repayment(scores, spent),
        questions=asked,
        predictions=[prediction for each in predictions.values() for prediction in each],
    )


def _judge(url: str | None, model: str | None) -> "Judge | None":
    if not (url or model):
        return None
    if not (url and model and url.startswith(("http://", "https://"))):
        raise ConfigError("a judge takes a URL such as http://localhost:8000/v1, and its model")
    from lorakiln.evaluation.judge import Judge

    return Judge(url, model)


def _choose_modes(
    modes: Sequence[str] | None, view: SnapshotView, questions: list[Question]
) -> list[asking.Mode | asking.Control]:
    """Picks the modes. A control that can't run is left out, or is an error if it was named."""
    for mode in modes or ():
        asking.require_choice("mode", mode, (*MODES, "all"))
    rows = list(view.catalog.rows())
    stored = {row.document for row in rows}
    gold = {document for question in questions for document in question.documents}
    if missing := sorted(gold - stored):
        log.warning(
            "%d of the %d documents that the questions name are not in the store, such as %r",
            *(len(missing), len(gold), missing[0]),
        )
    obstacles = {}
    if not (all(q.documents for q in questions if q.answers) and gold & stored):
        needed = "questions that all name their `documents`, by ids that the store has"
        obstacles = dict.fromkeys(("gold-adapter", "gold-context"), needed)
    if len({row.document for row in rows if row.adapter}) < 2:
        obstacles["wrong-adapter"] = "at least two baked documents"
    elif view.snapshot.recipe.train.scope == "corpus":
        obstacles["wrong-adapter"] = "a second adapter, which the scope corpus doesn't have"
    if not view.snapshot.retrofit:
        obstacles["retro"] = "a retrofit; run `lorakiln retrofit`"
    if not modes or {"reader", "all"}.intersection(modes):
        try:
            view.load_extractive()
        except LorakilnError as error:
            obstacles["reader"] = f"its models: {error}"
    for mode in modes or ():
        if mode in obstacles:
            raise InputError(f"the mode {mode} needs {obstacles[mode]}")
    names = dict.fromkeys((*_USUAL, *MODES) if modes and "all" in modes else modes or _USUAL)
    return [mode for name in names for mode in MODES if mode == name and mode not in obstacles]


def probes(view: SnapshotView, limit: int) -> list[Question]:
    """Returns a seeded sample of the pairs that were kept out of training."""
    rows = {r.text_key: r for r in view.catalog.rows() if r.adapter and r.adapter.fit.probes}
    questions: list[Question] = []
    for row in random.Random(0).sample(list(rows.values()), len(rows)):
        held_out = view.store.augmentations.read(row.augmentation_key).probes
        questions += [
            Question(f"{row.document}/{row.position}/{n}", p.question, [p.answer], [row.document])
            for n, p in enumerate(held_out)
        ]
        if len(questions) >= limit:
            break
    if not questions:
        raise InputError(
            f"{view.store.uri} has no probes; give a questions file, or bake with "
            "augment.probes above 0"
        )
    return sorted(questions[:limit], key=lambda question: question.id)


def sample(questions: list[Question], limit: int | None) -> list[Question]:
    if limit is None or limit >= len(questions):
        return questions
    return [questions[i] for i in sorted(random.Random(0).sample(range(len(questions)), limit))]


def unseen(view: SnapshotView, questions: list[Question]) -> list[Question]:
    """Leaves out those that the warm-up was trained on."""
    if not (warmup := view.snapshot.warmup):
        return questions
    seen = {tuple(words(e.question)) for e in view.store.warmups.examples(warmup.examples)}
    fresh = [question for question in questions if tuple(words(question.text)) not in seen]
    if not fresh:
        raise InputError("the store's warm-up was trained on all of these questions; use others")
    if left_out := len(questions) - len(fresh):
        log.warning("left out %d questions that the store's warm-up was trained on", left_out)
    return fresh
