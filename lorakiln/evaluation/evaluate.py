"""Evaluates a store: asks the questions in each mode, and scores the answers."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, get_args

from lorakiln.corpus.questions import read_questions
from lorakiln.evaluation import summary
from lorakiln.evaluation.evaluator import Evaluator
from lorakiln.evaluation.questions import DEFAULT_PROBES, probes, sample, unseen
from lorakiln.objects.locate import Location
from lorakiln.progress import StageProgress
from lorakiln.retrieval.filtering import Filter
from lorakiln.schemas.asking import (
    DEFAULT_MAX_TOKENS,
    Control,
    Mode,
    Rule,
    require_choice,
    require_positive,
)
from lorakiln.schemas.config import Precision
from lorakiln.schemas.errors import InputError
from lorakiln.schemas.records import Question
from lorakiln.schemas.scores import Evaluation, ModeScores, Prediction
from lorakiln.schemas.settings import Layers
from lorakiln.serving.engine import Engine
from lorakiln.serving.modes import ModeOptions
from lorakiln.serving.snapshot import SnapshotView

log = logging.getLogger(__name__)

MODES: tuple[Mode | Control, ...] = (*get_args(Mode), *get_args(Control))
_USUAL = (
    "closed-book",
    "wrong-adapter",
    "gold-adapter",
    "parametric",
    "context",
    "combine",
    "auto",
)


def evaluate(
    questions: Location | None,
    store: Location,
    modes: Sequence[str] | None = None,
    k: int | None = None,
    compose: Rule | None = None,
    *,
    limit: int | None = None,
    max_tokens: int = DEFAULT_MAX_TOKENS,
    base_model: Location | None = None,
    precision: Precision = "auto",
    config: Layers = None,
    documents: Iterable[str] | None = None,
    metadata: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> Evaluation:
    """Scores the store on a questions file, or without one on its own held-out probes.

    `modes` may be `["all"]`. `limit` takes a seeded sample of the questions. `config`,
    `documents` and `metadata` are as for an `Engine`.
    """
    require_positive("max_tokens", max_tokens)
    require_positive("limit", limit)
    engine = Engine(store, base_model=base_model, precision=precision, config=config)
    view = engine.view
    options = ModeOptions.of(view.settings, k, compose)
    if questions is None:
        asked = probes(view, limit or DEFAULT_PROBES)
    else:
        asked = sample(unseen(view, read_questions(questions)), limit)
    chosen = _choose_modes([modes] if isinstance(modes, str) else modes, view, asked)

    evaluator = Evaluator(engine, asked, options, max_tokens, Filter.of(documents, metadata))
    predictions: dict[str, list[Prediction]] = {}
    scores: dict[str, ModeScores] = {}
    for mode in chosen:
        with StageProgress(mode, len(asked), progress) as bar:
            latency = evaluator.latency(mode)  # first, so that it also warms the model up
            predictions[mode], seconds = evaluator.predict(mode, bar.show)
        scores[mode] = summary.mode_scores(asked, predictions[mode], latency, seconds)
    return Evaluation(
        snapshot=view.snapshot.number,
        probes=questions is None,
        k=options.k,
        compose=options.rule,
        modes=scores,
        comparisons=summary.comparisons(predictions),
        retrieval=summary.retrieval(asked, evaluator.retrieved),
        payback=summary.payback(view, scores),
        questions=asked,
        predictions=[prediction for each in predictions.values() for prediction in each],
    )


def _choose_modes(
    modes: Sequence[str] | None, view: SnapshotView, questions: list[Question]
) -> list[Mode | Control]:
    """Picks the modes. A control that can't run is left out, or is an error if it was named."""
    for mode in modes or ():
        require_choice("mode", mode, (*MODES, "all"))
    rows = list(view.catalog.rows())
    stored = {row.document for row in rows}
    gold = {document for question in questions for document in question.documents}
    if missing := sorted(gold - stored):
        log.warning(
            "%d of the %d documents that the questions name are not in the store, such as %r",
            *(len(missing), len(gold), missing[0]),
        )
    obstacles = {}
    if not (all(question.documents for question in questions) and gold & stored):
        needed = "questions that all name their `documents`, by ids that the store has"
        obstacles = dict.fromkeys(("gold-adapter", "gold-context"), needed)
    if len({row.document for row in rows if row.adapter}) < 2:
        obstacles["wrong-adapter"] = "at least two baked documents"
    for mode in modes or ():
        if mode in obstacles:
            raise InputError(f"the mode {mode} needs {obstacles[mode]}")
    names = dict.fromkeys((*_USUAL, *MODES) if modes and "all" in modes else modes or _USUAL)
    return [mode for name in names for mode in MODES if mode == name and mode not in obstacles]
