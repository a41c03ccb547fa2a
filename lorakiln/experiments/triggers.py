"""Retrieves again in the midst of an answer, where FLARE or DRAGIN finds the adapter unsure.

FLARE is Jiang et al., 2023, and DRAGIN is Su et al., 2024.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, NamedTuple

from lorakiln.answering.citations import cite
from lorakiln.answering.hops.steps import Step, Steps, Trail, used
from lorakiln.answering.modes import ModeResult, Query
from lorakiln.answering.snapshot import SnapshotView
from lorakiln.schemas.asking import Sampling
from lorakiln.text.english import content_words
from lorakiln.text.sentences import sentences

if TYPE_CHECKING:
    from lorakiln.experiments.tracing import TracedWord

FLARE_TRIGGER, FLARE_MASK = 0.8, 0.4
"""A less probable word has its sentence retrieved for, or is left out of that query."""
DRAGIN_TRIGGER, DRAGIN_WORDS = 0.02, 10
"""The first is a word's entropy times the attention that it gets. A query has so many words."""


class Cut(NamedTuple):
    kept: int
    """So many words of the draft stay."""
    query: str
    settled: int
    """No word before this one triggers again."""


def flare(question: str, words: Sequence["TracedWord"], settled: int) -> Cut | None:
    """Drops the first sentence with an unlikely word, and searches by its likely ones."""
    lengths = (len(each.split()) for each in sentences(" ".join(word.text for word in words)))
    for start, end in pairwise(accumulate(lengths, initial=0)):
        sentence = words[start:end]
        if start >= settled and any(math.exp(word.logprob) < FLARE_TRIGGER for word in sentence):
            likely = (word.text for word in sentence if math.exp(word.logprob) >= FLARE_MASK)
            return Cut(start, " ".join([question, *likely]), start + 1)
    return None


def dragin(question: str, words: Sequence["TracedWord"], settled: int) -> Cut | None:
    """Cuts before the first uncertain word that later ones lean on, and searches by its context."""
    for n, word in enumerate(words):
        if (
            n >= settled
            and content_words(word.text)
            and word.entropy * word.attended > DRAGIN_TRIGGER
        ):
            context = [
                (place, *each)
                for place, each in enumerate(word.attends_to)
                if content_words(each[0])
            ]
            most = sorted(sorted(context, key=lambda each: -each[2])[:DRAGIN_WORDS])
            return Cut(n, " ".join(text for _, text, _ in most) or question, n + 1)
    return None


TRIGGERS: dict[str, Callable[[str, Sequence["TracedWord"], int], Cut | None]] = {
    "flare": flare,
    "dragin": dragin,
}


def triggered(
    view: SnapshotView, query: Query, k: int, max_tokens: int, sampling: Sampling
) -> Steps:
    """Drafts with one adapter, and goes on with another wherever a trigger's query finds one."""
    trigger, trail = TRIGGERS[view.settings.trigger], Trail()
    current, searched, settled, retrievals = query, query.question, 0, 1
    draft = yield Step("draft", current)
    while True:
        text, following = _continued(current.prefill, draft.reply.text), None
        adapters = {
            h.adapter: u.weight
            for h, u in zip(draft.hits, draft.uses, strict=True)
            if h.adapter and u.weight
        }
        may_go_on = retrievals < view.settings.max_hops and not draft.reply.overflow
        words = view.generator.trace(query.question, text, adapters) if may_go_on else []
        while (
            not following
            and retrievals < view.settings.max_hops
            and (cut := trigger(query.question, words, settled))
        ):
            hits = view.retriever.find(cut.query, k, query.filter).hits
            settled, retrievals = cut.settled, retrievals + 1
            if hits[0].adapter and hits[0].adapter not in adapters:
                following = (
                    replace(query, hits=hits[:1], prefill=_first_words(text, cut.kept)),
                    cut.query,
                )
        if not following:
            trail.add(searched, draft)
            reply = view.generator.limited(text, max_tokens, sampling)
            is_cut = reply.truncated or draft.reply.truncated
            return trail.joined(replace(reply, truncated=is_cut, overflow=draft.reply.overflow))
        if kept := following[0].prefill[len(current.prefill) :].strip():
            trail.add(searched, _shortened(draft, query.question, kept))
        else:
            trail.drop(draft)
        current, searched = following
        draft = yield Step("draft", current)


def _shortened(draft: ModeResult, question: str, kept: str) -> ModeResult:
    citations = cite(question, kept, {n: draft.hits[n].passage for n in used(draft)})
    return replace(draft, reply=replace(draft.reply, text=kept), citations=citations)


def _first_words(text: str, count: int) -> str:
    return text.removesuffix(text.split(maxsplit=count)[-1]).rstrip()


def _continued(prefill: str, reply: str) -> str:
    return f"{prefill}{'' if reply[:1] in '.,;:' else ' '}{reply}".strip()
