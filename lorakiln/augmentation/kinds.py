"""Writes the questions whose answer is a whole segment: how-to, why, yes or no, list and the like.

A model that follows no instructions writes only factual questions, unless the first words of its
question are given. So a segment's wording chooses those words, and the model completes them.
"""

import random
import re
from collections.abc import Iterator
from dataclasses import replace

from lorakiln.augmentation.backends.base import LLMRequest
from lorakiln.augmentation.filters import as_written, is_junk
from lorakiln.augmentation.methods import QUESTION_TOKENS, AugmentationState, Generate
from lorakiln.schemas.config import Augment
from lorakiln.schemas.records import Pair, Passage
from lorakiln.text.english import content_words, plain, stems
from lorakiln.text.segments import Segment, segments
from lorakiln.text.sentences import words

KEYWORD_QUERIES = 2
"""The number of queries that each segment gets, made of two to five of its words."""

_OPENINGS = {
    r"`|^To |\n\d+[.)] |\b(?:must|should|use)\b": ("How do I", "How can I", "Can I"),
    r"\b(?:because|since|so|due to|ensures?|therefore|reason|in order)\b": ("Why",),
    r"\b(?:if|when|unless|otherwise)\b": ("What happens",),
    r"\b(?:than|unlike|whereas|however|instead|while)\b": ("What is the difference between",),
    r"\n[-*+] |,[^,.]+,? (?:and|or) ": ("What are the",),
    r"\b(?:is|are|was|were)\b": ("Is",),
    r"": ("How does", "Does"),
}
_GLUE = frozenset(words("will would can could may should if only also but not while such you"))
_HOW_TO = re.compile(r"How (?:do|can|would|will|should|to)\b|What is the (?:process|way)")
_PURPOSE = re.compile(
    r"(?:^|, )[Tt]o ([a-z][^,:]{5,90})[,:]|\bused? (?:\S+ )?to ([a-z][^,.:]{5,90})"
)


def model_requests(passage: Passage) -> int:
    """Returns the number of requests that `add_model_questions` makes for the passage."""
    return sum(len(_openings(s.of(passage.text))) for s in _answers(passage))


def add_model_questions(
    states: list[AugmentationState], recipe: Augment, generate: Generate
) -> None:
    slots: list[tuple[AugmentationState, str, LLMRequest]] = []
    for state in states:
        for segment in _answers(state.passage):
            answer = segment.of(state.passage.text)
            for number, opening in enumerate(_openings(answer)):
                shown = " ".join(plain(answer).split())
                request = state.request(recipe.prompts.question, shown, QUESTION_TOKENS, number)
                slots.append((state, answer, replace(request, prefix=opening)))
    replies = generate([(state, request) for state, _, request in slots])
    for (state, answer, _), reply in zip(slots, replies, strict=True):
        own = stems(reply.text) - stems(state.passage.title)
        is_sound = reply.complete and not is_junk(f"{state.passage.title} {answer}", reply.text)
        if is_sound and own & stems(answer):
            state.pairs.append(Pair(reply.text, answer))


def widened(pair: Pair, passage: Passage) -> Pair:
    """Gives a how-to question the whole segment of its short answer, and a fact its spelling."""
    answer = as_written(pair.answer, passage.text)
    if _HOW_TO.match(pair.question):
        around = [text for s in _answers(passage) if answer in (text := s.of(passage.text))]
        answer = max(around, key=lambda s: len(stems(s) & stems(pair.question)), default=answer)
    return Pair(pair.question, answer)


def rule_pairs(key: str, passage: Passage) -> Iterator[Pair]:
    """Yields the pairs that need no model: keywords, stated purposes, and a summary."""
    rng, answers = random.Random(key), [s.of(passage.text) for s in _answers(passage)]
    for answer in answers:
        said = [word for word in dict.fromkeys(content_words(plain(answer))) if word not in _GLUE]
        for _ in range(KEYWORD_QUERIES if len(said) > 1 else 0):
            chosen = sorted(rng.sample(range(len(said)), min(len(said), rng.randint(2, 5))))
            yield Pair(" ".join(said[n] for n in chosen), answer)
        for purpose in _PURPOSE.findall(" ".join(plain(answer).split())):
            yield Pair(f"How do I {''.join(purpose)}?", answer)
            yield Pair(f"how to {''.join(purpose)}", answer)
    if answers and (topic := passage.title.rpartition(" > ")[2]):
        yield Pair(f"Summarize {topic}.", answers[0])
        yield Pair(f"Tell me about {topic}", answers[0])


def _answers(passage: Passage) -> list[Segment]:
    return [each for each in segments(passage.text) if each.kind != "header"]


def _openings(answer: str) -> list[str]:
    cued = (own for cue, own in _OPENINGS.items() if re.search(cue, answer, re.IGNORECASE))
    return [opening for own in cued for opening in own]
