"""Puts the questions to a store in one mode after another, marks the answers, and times them."""

import logging
import time
from collections.abc import Callable, Sequence
from statistics import median

from lorakiln.evaluation.controls import Controls
from lorakiln.evaluation.metrics import mark
from lorakiln.schemas.asking import Control, Mode
from lorakiln.schemas.records import Question
from lorakiln.schemas.scores import Prediction, Used
from lorakiln.serving.jobs import Choices, Hit, Reply
from lorakiln.serving.reader import Reader

log = logging.getLogger(__name__)

AT_ONCE = 64
"""Questions whose adapters are in memory together."""
TIMED_ALONE = 7
_UNRETRIEVED = ("closed-book", "gold-adapter", "gold-context")


class Sitting:
    def __init__(
        self, reader: Reader, questions: list[Question], choices: Choices, max_tokens: int
    ) -> None:
        self.questions = questions
        self.controls = Controls(reader, choices)
        self._answerer = reader.answerer
        self._max_tokens = max_tokens
        retriever = reader.retriever
        self.retrieved: list[list[Hit]] = []
        self._search_seconds: list[float] = []
        for question in questions:
            started = time.perf_counter()
            self.retrieved.append(retriever.search(question.text, choices.k))
            self._search_seconds.append(time.perf_counter() - started)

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
        if lost := sum(not prediction.prompt_tokens for prediction in predictions):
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
        jobs = {n: self.controls.job(mode, self.questions[n], self.retrieved[n]) for n in numbers}
        fitting = {n: job for n, (job, _) in jobs.items() if not self._answerer.overflow(job)}
        answered = self._answerer.answer(list(fitting.values()), self._max_tokens)
        replies = dict(zip(fitting, answered, strict=True))
        return [
            _marked(mode, self.questions[n], replies.get(n, Reply("", [], 0)), hits)
            for n, (_, hits) in jobs.items()
        ]


def _marked(mode: str, question: Question, reply: Reply, hits: Sequence[Hit]) -> Prediction:
    marks = mark(reply.text, question.answers)
    sources = [
        Used(hit.passage.document, hit.passage.position, hit.score, weight)
        for hit, weight in zip(hits, reply.weights or [0.0] * len(hits), strict=True)
    ]
    return Prediction(
        id=question.id,
        mode=mode,
        answer=reply.text,
        exact_match=marks.exact_match,
        f1=marks.f1,
        contains=marks.contains,
        prompt_tokens=reply.prompt_tokens,
        sources=sources,
    )
