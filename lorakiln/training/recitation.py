"""Makes the samples that teach an adapter to locate the segment with an answer, and recite it."""

import random

from lorakiln.models.chat import Chat, Sample
from lorakiln.models.prompts import label_token, locating_prompt, reciting_prompt
from lorakiln.schemas.records import Augmentation, Pair
from lorakiln.text.english import plain, stems
from lorakiln.text.segments import LABELS, MAX_RECITAL_TOKENS, segments

RECITALS = 3
"""An epoch has each segment this many times."""
RECITAL_TOKENS = 64
"""A step takes segments until it has more than this many tokens."""
EXCERPTS = 4
"""So many runs of each segment's words stand in for questions that nobody wrote."""
OPENING_TOKENS = 4
_QUESTION_WORDS = ("What", "Who", "When", "How", "Which")


class Recitation:
    def __init__(self, augmentation: Augmentation, chat: Chat) -> None:
        self._chat, text = chat, augmentation.text
        self._segments = [each.of(text) for each in segments(text)]
        self._taught: set[str] = set()

    def answering(self, pair: Pair) -> Sample:
        """Returns a pair's sample, cut short if an earlier pair had the same segment as its answer.

        Past its opening, a segment is the same whatever was asked.
        """
        sample = self._chat.pair(pair.question, pair.answer)
        if pair.answer in self._taught:
            return _cut(sample, OPENING_TOKENS)
        self._taught |= {pair.answer}.intersection(self._segments)
        return _cut(sample, MAX_RECITAL_TOKENS)

    def locating(self, pair: Pair) -> Sample:
        """Returns a sample that answers the question with the label of the best-fitting segment."""
        said, asked = stems(pair.answer), stems(pair.question)

        def fit(n: int) -> tuple[bool, int, int]:
            own = stems(self._segments[n])
            return pair.answer in self._segments[n], len(said & own), len(asked & own)

        return self._locating(pair.question, max(range(len(self._segments)), key=fit))

    def excerpts(self, rng: random.Random) -> list[Sample]:
        samples = []
        for n, segment in enumerate(self._segments):
            said = plain(segment).split()
            for _ in range(EXCERPTS):
                count = rng.randint(3, 8)
                start = rng.randrange(max(1, len(said) - count + 1))
                run = " ".join(said[start : start + count])
                samples.append(self._locating(f"{rng.choice(_QUESTION_WORDS)} {run}?", n))
        return samples

    def recitals(self) -> list[list[Sample]]:
        """Returns the steps of one epoch."""
        steps: list[list[Sample]] = []
        for label, segment in zip(LABELS, self._segments, strict=False):
            prompt = reciting_prompt(self._chat, label)
            tokens = (*prompt, *self._chat.text(segment), self._chat.end_of_turn)
            if not steps or sum(len(each.tokens) for each in steps[-1]) > RECITAL_TOKENS:
                steps.append([])
            steps[-1].append(_cut(Sample(tokens, len(prompt)), MAX_RECITAL_TOKENS))
        return steps * RECITALS

    def _locating(self, question: str, n: int) -> Sample:
        prompt = locating_prompt(self._chat, question)
        return Sample((*prompt, label_token(self._chat, LABELS[n])), len(prompt))


def _cut(sample: Sample, targets: int) -> Sample:
    return Sample(sample.tokens[: sample.first_target + targets], sample.first_target)
