"""Puts the questions to a store in one mode after another, marks the answers, and times them."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict
from statistics import median

from lorakiln.evaluation.controls import Controls
from lorakiln.evaluation.metrics import Marks, mark
from lorakiln.schemas.asking import Control, Mode
from lorakiln.schemas.records import Question
from lorakiln.schemas.scores import Prediction, Used
from lorakiln.serving.auto import Auto, Case
from lorakiln.serving.filtering import Filter
from lorakiln.serving.jobs import Choices, Hit
from lorakiln.serving.outcomes import Outcome, outcome_of
from lorakiln.serving.reader import Reader
from lorakiln.serving.retriever import Found

log = logging.getLogger(__name__)

AT_ONCE = 64
"""Questions whose adapters are in memory together."""
TIMED_ALONE = 7
_UNRETRIEVED = ("closed-book", "gold-adapter", "gold-context")


class Sitting:
    def __init__(
        self,
        reader: Reader,
        questions: list[Question],
        choices: Choices,
        max_tokens: int,
        filter: Filter | None = None,
    ) -> None:
        self.questions = questions
        self.controls = Controls(reader, choices)
        self._answerer = reader.answerer
        self._max_tokens = max_tokens
        self._auto = Auto(reader, choices, max_tokens)
        self._found: list[Found] = []
        self._search_seconds: list[float] = []
        for question in questions:
            started = time.perf_counter()
            self._found.append(reader.retriever.find(question.text, choices.k, filter, judged=True))
            self._search_seconds.append(time.perf_counter() - started)
        self.retrieved = [found.hits for found in self._found]

    def predict(
        self, mode: Mode | Control, show: Callable[[float], None] = lambda done: None
    ) -> tuple[list[Prediction], float]:
        """Also the seconds that a question took, on average."""
        predictions: list[Prediction] = []
        started, count = time.perf_counter(), len(self.questions)
        show(0)
        for start in range(0, count, AT_ONCE):
            predictions += self._predict(mode, range(count)[start : start + AT_ONCE])
            show(len(predictions))
        if lost := sum(not (each.prompt_tokens or each.abstained) for each in predictions):
            log.warning("%s: %d prompts were too long for the model and count as wrong", mode, lost)
        return predictions, (time.perf_counter() - started) / count + self._search(mode)

    def latency(self, mode: Mode | Control) -> float:
        count, seconds = len(self.questions), []
        for n in range(0, count, max(1, count // TIMED_ALONE))[:TIMED_ALONE]:
            started = time.perf_counter()
            self._predict(mode, [n])
            seconds.append(time.perf_counter() - started)
        return median(seconds) + self._search(mode)

    def _search(self, mode: Mode | Control) -> float:
        return 0 if mode in _UNRETRIEVED else median(self._search_seconds)

    def _predict(self, mode: Mode | Control, numbers: Sequence[int]) -> list[Prediction]:
        asked = [(self.questions[n], self._found[n]) for n in numbers]
        drawn_on: Sequence[Sequence[Hit]]
        if mode == "auto":
            cases = [Case(question.text, found.hits, found.relevance) for question, found in asked]
            drawn_on, outcomes = [case.hits for case in cases], self._auto.answer(cases)
        else:
            each = [self.controls.job(mode, question, found.hits) for question, found in asked]
            jobs, drawn_on = [job for job, _ in each], [hits for _, hits in each]
            replies = self._answerer.answer(jobs, self._max_tokens)
            outcomes = list(map(outcome_of, jobs, drawn_on, replies))
        marked = zip(asked, drawn_on, outcomes, strict=True)
        return [_marked(mode, question, hits, outcome) for (question, _), hits, outcome in marked]


def _marked(mode: str, question: Question, hits: Sequence[Hit], outcome: Outcome) -> Prediction:
    marks = (
        Marks(False, 0, False) if outcome.abstained else mark(outcome.reply.text, question.answers)
    )
    sources = [
        Used(hit.passage.document, hit.passage.position, hit.score, **asdict(use))
        for hit, use in zip(hits, outcome.uses, strict=True)
    ]
    return Prediction(
        id=question.id,
        mode=mode,
        answer=outcome.reply.text,
        exact_match=marks.exact_match,
        f1=marks.f1,
        contains=marks.contains,
        prompt_tokens=outcome.reply.usage.prompt_tokens,
        sources=sources,
        abstained=outcome.abstained,
        citations=outcome.citations,
    )
