"""The table's rows: how each method answers one question, and how the paper scores that."""

import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from lorakiln.answering import modes
from lorakiln.answering.candidate import Candidate
from lorakiln.answering.driver import Driver, Steps, generated
from lorakiln.answering.engine import candidates
from lorakiln.answering.render import ABSTENTIONS
from lorakiln.answering.request import AskRequest, Query
from lorakiln.answering.snapshot import SnapshotView
from lorakiln.evaluation.controls import Controls
from lorakiln.evaluation.metrics import score, tokens
from lorakiln.experiments.tracing import trace
from lorakiln.experiments.triggers import TRIGGERS
from lorakiln.schemas.asking import DEFAULT_RULE
from lorakiln.schemas.records import Question

OURS = ("parametric", "reader", "auto")
METHODS = (
    *("closed-book", "rag", "da-rag", "flare", "dragin"),
    *("adapters", "adapters-with-text", "wrong-adapters", *OURS),
)
MAX_TOKENS = 20
"""The paper's limit for an answer without reasoning."""
NO_TEXT = [""]
"""Has a prompt without passages worded like one with them, as the paper's methods share one."""


@dataclass(frozen=True)
class Result:
    question: str
    """The question's id."""
    method: str
    reply: str
    f1: float
    contains: bool
    declined: bool
    """Whether it abstained or only quoted the nearest text, which may have the answer by luck."""
    seconds: float
    prompt_tokens: int
    passages: list[str]
    adapters: int
    too_long: bool


class Asker:
    def __init__(self, view: SnapshotView, methods: Sequence[str]) -> None:
        """Loads what the methods need, so that no question is charged for a model."""
        self._view, self._controls = view, Controls(view)
        view.warm_generator(query := retrieved(view, "Ready?"))
        if set(methods) & set(OURS):
            view.retrieve(query)
            view.load_extractive()

    def ask(self, method: str, question: Question) -> Result:
        self._view.generator.adapters.clear()  # so that each question pays for loading its own
        began = time.perf_counter()
        found = self._answer(method, question)
        seconds = time.perf_counter() - began
        declined = found.verdict in ("nearest", *ABSTENTIONS)
        return Result(
            question=question.id,
            method=method,
            reply=found.text,
            f1=paper_f1(found.text, question.answers),
            contains=not declined and score(found.text, question.answers).contains,
            declined=declined,
            seconds=seconds,
            prompt_tokens=found.usage.prompt_tokens,
            passages=[f"{hit.passage.document}:{hit.passage.position}" for hit in found.hits],
            adapters=sum(use.weight > 0 for use in found.uses),
            too_long=found.overflow is not None,
        )

    def _answer(self, method: str, question: Question) -> Candidate:
        view = self._view
        if method in OURS:
            query = replace(_query(view, question.text), rule=DEFAULT_RULE)
            return candidates(view, method, [view.retrieve(query, modes.MODES[method].reads)])[0]
        return Driver(view, lambda text: None).run([self._steps(method, question)])[0]

    def _steps(self, method: str, question: Question) -> Steps:
        view = self._view
        if method == "closed-book":
            return _without_text(_query(view, question.text))
        if method in TRIGGERS:
            return _triggered(view, _query(view, question.text), method)
        query = retrieved(view, question.text)
        match method:
            case "rag":
                return modes.context(view, query)
            case "da-rag":
                return modes.context(view, self._controls.query("da-rag", question, query))
            case "adapters-with-text":
                return modes.combine(view, query)
            case "wrong-adapters":
                query = self._controls.query("wrong-adapter", question, query)
        return _without_text(query)


def retrieved(view: SnapshotView, question: str) -> Query:
    """Returns the question with its best passages. As in the paper, no typo is mended."""
    query = _query(view, question)
    return replace(query, hits=view.retriever.find(question, query.k).hits)


def paper_f1(reply: str, golds: Sequence[str]) -> float:
    """Scores the reply up to its first stop. Where a side is yes or no, only a match counts."""
    answer = re.split(r"[.,\n]", reply.strip())[0]

    def f1(gold: str) -> float:
        scores = score(answer, [gold])
        is_verdict = any(tokens(text) in (["yes"], ["no"]) for text in (answer, gold))
        return float(scores.exact_match) if is_verdict else scores.f1

    return max(map(f1, golds))


def _query(view: SnapshotView, question: str) -> Query:
    return Query.of(AskRequest(question, max_tokens=MAX_TOKENS), view.settings)


def _without_text(query: Query) -> Steps:
    return generated(query, query.prompt(query.hits, NO_TEXT))


def _triggered(view: SnapshotView, query: Query, trigger: str) -> Steps:
    """Drafts from memory, and goes on with passages in the prompt from where the trigger cuts.

    Both methods retrieve once a sentence, and a short answer is no more than one. The mode
    `iterative` has the same triggers, but goes on with another adapter, as no baseline does.
    """
    draft = yield from _without_text(query)
    if draft.overflow:
        return draft
    words = trace(view.generator.runner, [], query.question, draft.text, reading=True)
    if not (cut := TRIGGERS[trigger](query.question, words, 0)):
        return draft
    query = replace(query, hits=retrieved(view, cut.query).hits)
    kept = " ".join(word.text for word in words[: cut.kept])
    request = query.prompt(texts=[hit.passage.titled for hit in query.hits])
    rest = yield from generated(query, replace(request, prefill=kept))
    return replace(rest, text=f"{kept} {rest.text}".strip())
