"""Puts the questions to a store in one mode after another, scores the answers, and times them."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from statistics import median
from typing import TYPE_CHECKING

from lorakiln.answering.candidate import Candidate
from lorakiln.answering.engine import candidates
from lorakiln.answering.modes import MODES
from lorakiln.answering.render import claim, render
from lorakiln.answering.request import Query
from lorakiln.answering.snapshot import SnapshotView
from lorakiln.evaluation import grounding
from lorakiln.evaluation.controls import ANSWERED_AS, Controls
from lorakiln.evaluation.metrics import Scores, score
from lorakiln.evaluation.summary import QuestionTime
from lorakiln.schemas.asking import Control, Mode
from lorakiln.schemas.records import Question
from lorakiln.schemas.scores import Prediction, Used

if TYPE_CHECKING:
    from lorakiln.evaluation.judge import Judge

log = logging.getLogger(__name__)

AT_ONCE = 64
"""Questions whose adapters are in memory together."""
TIMED_ALONE = 7
_UNRETRIEVED = ("closed-book", "gold-adapter", "gold-context")


class Evaluator:
    def __init__(
        self,
        view: SnapshotView,
        questions: list[Question],
        settings: Query,
        judge: "Judge | None" = None,
    ) -> None:
        """Each question is asked as `settings` is, in place of its question."""
        self.questions, self._view, self._settings, self._judge = questions, view, settings, judge
        self._controls = Controls(view)
        self._queries: list[Query] = []
        self._searches: list[QuestionTime] = []
        view.retrieve(replace(settings, question=questions[0].text))  # loads the models
        for question in questions:
            elapsed = _stopwatch()
            self._queries.append(view.retrieve(replace(settings, question=question.text)))
            self._searches.append(elapsed())
        self.retrieved = [query.hits for query in self._queries]

    def load(self, mode: Mode | Control) -> None:
        """Loads the models that the mode may first need at any question, so that none is timed."""
        if reader_of := MODES[ANSWERED_AS[mode]].reader:
            reader_of(self._view)
            if mode != "reader" and self._view.snapshot.baked:
                self._view.warm_generator(self._settings)

    def predict(
        self, mode: Mode | Control, show: Callable[[float], None] = lambda done: None
    ) -> tuple[list[Prediction], QuestionTime]:
        """Returns the predictions, and the seconds that a question took on average."""
        answers: list[Candidate] = []
        elapsed, count = _stopwatch(), len(self.questions)
        show(0)
        for start in range(0, count, AT_ONCE):
            answers += self._answer(mode, range(count)[start : start + AT_ONCE])
            show(len(answers))
        spent, search = elapsed(), self._search(mode)
        seconds = QuestionTime(spent.clock / count + search.clock, spent.cpu / count + search.cpu)
        answered = zip(self.questions, answers, strict=True)
        predictions = [self._scored(mode, question, answer) for question, answer in answered]
        if self._judge and (lost := sum(each.grades is None for each in predictions)):
            log.warning("%s: the judge gave no grades for %d answers", mode, lost)
        if lost := sum(each.overflow is not None for each in answers):
            log.warning("%s: %d prompts were too long for the model and count as wrong", mode, lost)
        return predictions, seconds

    def latency(self, mode: Mode | Control) -> float:
        count, seconds = len(self.questions), []
        for n in range(0, count, max(1, count // TIMED_ALONE))[:TIMED_ALONE]:
            started = time.perf_counter()
            self._answer(mode, [n])
            seconds.append(time.perf_counter() - started)
        return median(seconds) + self._search(mode).clock

    def _search(self, mode: Mode | Control) -> QuestionTime:
        """Takes medians, since one search may load a model that judges corrections."""
        if mode in _UNRETRIEVED:
            return QuestionTime(0, 0)
        return QuestionTime(*map(median, zip(*self._searches, strict=True)))

    def _answer(self, mode: Mode | Control, numbers: Sequence[int]) -> list[Candidate]:
        queries = [self._controls.query(mode, self.questions[n], self._queries[n]) for n in numbers]
        return candidates(self._view, ANSWERED_AS[mode], queries)

    def _scored(self, mode: str, question: Question, found: Candidate) -> Prediction:
        view, hits, claimed = self._view, found.hits, claim(found)
        answer = render(view, self._settings, ANSWERED_AS[mode], found)
        is_scored = question.answers and not answer.abstained
        scores = score(answer.answer, question.answers) if is_scored else Scores(False, 0, False)
        sources = [
            Used(hit.passage.document, hit.passage.position, hit.score, **asdict(use))
            for hit, use in zip(hits, found.uses, strict=True)
        ]
        precision = grounding.context_precision(question, hits) if question.answers else 0
        return Prediction(
            id=question.id,
            mode=mode,
            answer=answer.answer,
            **asdict(scores),
            prompt_tokens=answer.usage.prompt_tokens,
            sources=sources,
            abstained=answer.abstained,
            citations=answer.citations,
            confidence=answer.confidence,
            supported=answer.supported,
            faithfulness=grounding.faithfulness(claimed, hits),
            answer_relevance=view.retriever.similarity_to(question.text)(claimed),
            context_precision=precision,
            context_recall=grounding.context_recall(question, hits),
            grades=self._judge.grade(question, answer.answer, hits) if self._judge else None,
        )


def _stopwatch() -> Callable[[], QuestionTime]:
    clock, cpu = time.perf_counter(), time.process_time()
    return lambda: QuestionTime(time.perf_counter() - clock, time.process_time() - cpu)
