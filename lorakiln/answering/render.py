"""Words a `Candidate` as a reply. Doubt, stops and limits are applied here, and nowhere else."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import TYPE_CHECKING

from lorakiln.answering.candidate import Candidate, HitUse
from lorakiln.answering.citations import quote
from lorakiln.answering.request import Query
from lorakiln.schemas.asking import Message, Mode
from lorakiln.schemas.records import Hit
from lorakiln.schemas.results import Answer, Source

if TYPE_CHECKING:
    from lorakiln.answering.snapshot import SnapshotView

ABSTENTIONS = {
    "uncovered": "I found nothing that answers this question.",
    "not-baked": "I don't know: the best passage has no adapter. Bake it, or ask in the mode auto.",
}
UNSURE = " (unsure)"
NEAREST = "Not sure. The nearest text says:\n\n"
DISAGREEMENT = "The sources disagree: "
SHORTENED = '\n\n(The message was too long to read whole. This answers only: "{}")'


def render(view: "SnapshotView", query: Query, mode: Mode, found: Candidate) -> Answer:
    text, usage, truncated = worded(found), found.usage, found.truncated
    if found.token_ends:
        text = text[: min(query.sampling.stops_in(text), default=None)]
        ends = found.token_ends(text)
        if len(ends) > query.max_tokens:
            text, truncated = text[: ends[query.max_tokens - 1]], True
        usage = replace(usage, completion_tokens=min(len(ends), query.max_tokens))
    return Answer(
        answer=text.strip() + (SHORTENED.format(query.question) if query.is_shortened else ""),
        abstained=found.verdict in ABSTENTIONS,
        mode=mode,
        snapshot=view.snapshot.number,
        sources=[source(view, hit, use) for hit, use in zip(found.hits, found.uses, strict=True)],
        supported=found.supported,
        citations=found.citations,
        truncated=truncated,
        usage=usage,
        confidence=found.confidence,
        hops=list(found.hops),
        disagreement=found.disagreement,
        doubt=found.verdict if found.verdict in ("guess", "nearest") else None,
    )


def claim(found: Candidate) -> str:
    """Returns what the reply puts forward, without the words of doubt around it."""
    if found.verdict == "nearest":
        return quote([hit.passage for hit in found.hits], found.evidence)
    return ABSTENTIONS.get(found.verdict, found.text)


def worded(found: Candidate) -> str:
    """Returns the whole reply, before any limit."""
    if found.verdict == "nearest":
        return NEAREST + claim(found)
    if found.verdict == "guess":
        return found.text + UNSURE
    return DISAGREEMENT + found.text if found.disagreement else claim(found)


def as_stated(history: Sequence[Message]) -> list[Message]:
    """Returns the turns with only what each reply stated, which a follow-up may refer to.

    A chat client sends earlier replies back as bare text, so their verdicts must be read off it.
    """

    def stated(reply: str) -> str:
        text = reply.partition(SHORTENED.partition("{")[0])[0].strip()
        is_answer = not text.startswith((*ABSTENTIONS.values(), NEAREST.strip()))
        return text.removesuffix(UNSURE) if is_answer else ""

    return [replace(m, content=stated(m.content)) if m.role == "assistant" else m for m in history]


def source(view: "SnapshotView", hit: Hit, use: HitUse | None = None) -> Source:
    passage = hit.passage
    uri = view.store.files.absolute(hit.adapter.uri) if hit.adapter else None
    name = view.snapshot.adapter_name(hit.adapter) if hit.adapter else None
    found = Source(passage.document, passage.title, passage.text, hit.score, 0.0, uri)
    found = replace(found, position=passage.position, kind=passage.kind, adapter_name=name)
    return replace(found, **asdict(use)) if use else found
