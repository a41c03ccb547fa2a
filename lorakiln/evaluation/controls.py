"""The controls, which only `eval` has: each is an ordinary mode, given other passages."""

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import get_args

from lorakiln.answering.request import Query
from lorakiln.answering.snapshot import SnapshotView
from lorakiln.evaluation.metrics import score
from lorakiln.schemas.asking import Control, Mode
from lorakiln.schemas.records import Hit, Question
from lorakiln.text.sentences import words

ANSWERED_AS: dict[str, Mode] = {mode: mode for mode in get_args(Mode)} | {
    "wrong-adapter": "parametric",
    "gold-adapter": "parametric",
    "gold-context": "context",
    "da-rag": "context",
    "da-rag-pairs": "context",
}
_DRAWS = 200


class Controls:
    def __init__(self, view: SnapshotView) -> None:
        self._view = view
        self._passages: dict[str, list[int]] = defaultdict(list)
        self._baked: list[tuple[int, str, str]] = []
        for row in view.catalog.rows():
            self._passages[row.document].append(row.vector_id)
            if row.adapter:
                self._baked.append((row.vector_id, row.document, row.text_key))

    def query(self, mode: Mode | Control, question: Question, retrieved: Query) -> Query:
        """Returns the retrieved query, with the hits or the texts that a control replaces."""
        if mode == "closed-book" or mode in get_args(Control):
            retrieved = replace(retrieved, correction=None)
        match mode:
            case "closed-book":
                return replace(retrieved, hits=())
            case "wrong-adapter":
                return replace(retrieved, hits=self._unrelated(question, retrieved.hits))
            case "gold-adapter" | "gold-context":
                return replace(retrieved, hits=self.gold(question))
            case "da-rag" | "da-rag-pairs":
                texts = [self._augmented(hit, whole=mode == "da-rag") for hit in retrieved.hits]
                return replace(retrieved, texts=list(filter(None, texts)))
        return retrieved

    def gold(self, question: Question) -> list[Hit]:
        """Returns each gold document's passage that has the answer and most of the question."""
        asked = set(words(question.text))

        def suitability(hit: Hit) -> tuple[bool, int]:
            text = hit.passage.titled
            has_it = bool(question.answers) and score(text, question.answers).contains
            return has_it, len(asked.intersection(words(text)))

        documents = [self._passages[id] for id in question.documents if id in self._passages]
        return [max(map(self._view.catalog.hit, ids), key=suitability) for ids in documents]

    def _unrelated(self, question: Question, retrieved: Sequence[Hit]) -> list[Hit]:
        """Returns the retrieved hits, each with the adapter of a passage on another subject.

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
                yield self._view.catalog.hit(id)

    def _augmented(self, hit: Hit, whole: bool) -> str:
        passage, augmentations = hit.passage, self._view.store.augmentations
        lines = [passage.titled] if whole else []
        if hit.adapter:
            augmentation = augmentations.read(hit.augmentation_key)
            lines += augmentation.rewrites if whole else []
            lines += [f"Q: {pair.question}\nA: {pair.answer}" for pair in augmentation.pairs]
        return "\n".join(lines)


def _subject(hit: Hit) -> str:
    return hit.passage.title.partition(" > ")[0] or hit.passage.document
