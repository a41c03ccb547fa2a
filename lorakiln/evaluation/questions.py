"""Chooses the questions that a store may fairly be scored on."""

import logging
import random

from lorakiln.schemas.errors import InputError
from lorakiln.schemas.records import Question
from lorakiln.schemas.sentences import words
from lorakiln.serving.snapshot import SnapshotView

log = logging.getLogger(__name__)

DEFAULT_PROBES = 500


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
