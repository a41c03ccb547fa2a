"""Has adapters answer, locate the segments that hold the answer, and recite those."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from lorakiln.generation.request import GenerationRequest, GenerationResult
from lorakiln.schemas.records import Hit
from lorakiln.text.segments import LABELS, MAX_RECITAL_TOKENS, segments

if TYPE_CHECKING:
    from lorakiln.generation.generator import Adapters, Generator

SURE = 0.98
"""An adapter recites no further segment once those it has located have this much probability."""


@dataclass
class Recital:
    question: str
    hit: Hit
    most: int
    """It recites at most this many segments."""
    labels: list[str] = field(default_factory=list)
    probability: float = 0
    """Says how sure the adapter is that one of those segments has the answer."""
    texts: list[str] = field(default_factory=list)
    """These are in the passage's order."""
    prompt_tokens: int = 0

    @property
    def text(self) -> str:
        return "\n\n".join(self.texts)

    @property
    def open_labels(self) -> list[str]:
        """Returns the labels that it may still choose. Only their number comes from the store."""
        if len(self.labels) >= self.most or self.probability >= SURE:
            return []
        count = len(segments(self.hit.passage.text))
        return [label for label in LABELS[:count] if label not in self.labels]


def recite(
    generator: "Generator",
    recitals: Sequence[Recital],
    between_passes: Callable[[], None],
    fetched: "Adapters | None" = None,
) -> None:
    """Fills in the recitals. No stored text reaches the model, or steers its decoding."""

    def generate(requests: list[GenerationRequest], max_tokens: int) -> list[GenerationResult]:
        return generator.generate(requests, max_tokens, None, lambda _: between_passes(), fetched)

    while active := [each for each in recitals if each.open_labels]:
        requests = [
            GenerationRequest(r.question, hits=[r.hit], labels=r.open_labels) for r in active
        ]
        for recital, reply in zip(active, generate(requests, 1), strict=True):
            if reply.text not in recital.open_labels:  # the question is too long for the model
                recital.most = 0
                continue
            recital.labels.append(reply.text)
            recital.probability += math.exp(reply.logprob)
            recital.prompt_tokens += reply.usage.prompt_tokens
    wanted = {(r.hit.adapter, label): r.hit for r in recitals for label in r.labels}
    requests = [
        GenerationRequest("", hits=[hit], recites=label) for (_, label), hit in wanted.items()
    ]
    replies = dict(zip(wanted, generate(requests, MAX_RECITAL_TOKENS), strict=True))
    for recital in recitals:
        own = [replies[recital.hit.adapter, label] for label in sorted(recital.labels)]
        recital.texts = [reply.text for reply in own if reply.text]
        recital.prompt_tokens += sum(reply.usage.prompt_tokens for reply in own)
