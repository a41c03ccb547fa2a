"""Turns a question into a job for any mode, including those that only `eval` has."""

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from lorakiln.evaluation.metrics import mark
from lorakiln.schemas.asking import Control
from lorakiln.schemas.records import Question, titled
from lorakiln.schemas.sentences import words
from lorakiln.serving.jobs import Choices, FixedMode, Hit, Job
from lorakiln.serving.reader import Reader

_DRAWS = 200


class Controls:
    def __init__(self, reader: Reader, choices: Choices) -> None:
        self._reader = reader
        self._choices = choices
        self._passages: dict[str, list[int]] = defaultdict(list)
        self._baked: list[tuple[int, str, str]] = []
        for row in reader.catalog.rows():
            self._passages[row.document].append(row.vector_id)
            if row.adapter:
                self._baked.append((row.vector_id, row.document, row.text_key))

    def job(
        self, mode: FixedMode | Control, question: Question, retrieved: Sequence[Hit]
    ) -> tuple[Job, Sequence[Hit]]:
        """Also the passages that it draws on."""
        job, text = self._choices.job, question.text
        match mode:
            case "closed-book":
                return job(mode, text, ()), ()
            case "wrong-adapter":
                hits = self._unrelated(question, retrieved)
                return job("parametric", text, hits), hits
            case "gold-adapter":
                return job("parametric", text, hits := self.gold(question)), hits
            case "gold-context":
                return job("context", text, hits := self.gold(question)), hits
            case "da-rag" | "da-rag-pairs":
                texts = [self._augmented(hit, whole=mode == "da-rag") for hit in retrieved]
                return Job(text, list(filter(None, texts))), retrieved
            case _:
                return job(mode, text, retrieved), retrieved

    def gold(self, question: Question) -> list[Hit]:
        """Of each gold document, the passage that has the answer and most of the question."""
        asked = set(words(question.text))

        def suitability(hit: Hit) -> tuple[bool, int]:
            text = titled(hit.passage.title, hit.passage.text)
            return mark(text, question.answers).contains, len(asked.intersection(words(text)))

        documents = [self._passages[id] for id in question.documents if id in self._passages]
        return [max(map(self._reader.catalog.hit, ids), key=suitability) for ids in documents]

    def _unrelated(self, question: Question, retrieved: Sequence[Hit]) -> list[Hit]:
        """The retrieved hits, each with the adapter of a passage on another subject.

        A small store may have no other subject, or no document that wasn't retrieved. Even then no
        adapter is that of a gold document, or of the best hit's.
        """
        near = [*self.gold(question), *retrieved[:1]]
        barred = {hit.passage.document for hit in near}
        twins = {hit.passage.key for hit in near}
        subjects = {_subject(hit) for hit in [*near, *retrieved]}
        unrelated: list[Hit] = []
        related: list[Hit] = []
        for hit in self._drawn(question, barred, twins):
            (related if _subject(hit) in subjects else unrelated).append(hit)
            if len(unrelated) >= len(retrieved):
                break
        return [
            replace(hit, score=right.score, log_odds=right.log_odds)
            for hit, right in zip(unrelated + related, retrieved, strict=False)
        ]

    def _drawn(self, question: Question, documents: set[str], texts: set[str]) -> Iterator[Hit]:
        count = min(len(self._baked), _DRAWS)
        for id, document, text in random.Random(question.text).sample(self._baked, count):
            if document not in documents and text not in texts:
                yield self._reader.catalog.hit(id)

    def _augmented(self, hit: Hit, whole: bool) -> str:
        passage, augmentations = hit.passage, self._reader.store.augmentations
        lines = [titled(passage.title, passage.text)] if whole else []
        if hit.adapter:
            augmentation = augmentations.read(hit.augmentation_key)
            lines += augmentation.rewrites if whole else []
            lines += [f"Q: {pair.question}\nA: {pair.answer}" for pair in augmentation.pairs]
        return "\n".join(lines)


def _subject(hit: Hit) -> str:
    return hit.passage.title.partition(" > ")[0] or hit.passage.document
