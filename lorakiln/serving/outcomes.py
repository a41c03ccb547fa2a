"""What came of a question: the reply, its citations, and the part that each hit had in it."""

from collections.abc import Sequence
from dataclasses import dataclass

from lorakiln.schemas.asking import Route, Why
from lorakiln.schemas.results import Citation
from lorakiln.serving.citing import cite
from lorakiln.serving.jobs import Hit, Job, Reply


@dataclass(frozen=True)
class Use:
    route: Route
    reason: Why
    weight: float = 0.0


@dataclass(frozen=True)
class Outcome:
    reply: Reply
    uses: list[Use]
    citations: list[Citation]
    abstained: bool = False


def outcome_of(job: Job, hits: Sequence[Hit], reply: Reply) -> Outcome:
    """For a mode that treats all hits alike."""
    uses = []
    for hit, weight in zip(hits, reply.weights or [0.0] * len(hits), strict=True):
        if weight:
            uses.append(Use("both" if job.texts else "adapter", "mode", weight))
        elif job.texts:
            uses.append(Use("text", "mode"))
        else:
            uses.append(Use("unused", "outranked" if hit.adapter else hit.lack))
    used = {n: hit for n, hit in enumerate(hits) if uses[n].route != "unused"}
    return Outcome(reply, uses, citations_in(used, job, reply))


def citations_in(hits: dict[int, Hit], job: Job, reply: Reply) -> list[Citation]:
    passages = {n: hit.passage for n, hit in hits.items()}
    return cite(job.question, reply.text, passages)
