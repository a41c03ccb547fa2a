"""Retrieves again in the midst of an answer, where FLARE or DRAGIN finds the adapter unsure.

FLARE is Jiang et al., 2023, and DRAGIN is Su et al., 2024.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import NamedTuple

from lorakiln.answering.candidate import Candidate, Verdict
from lorakiln.answering.citations import cite
from lorakiln.answering.driver import Retrieve, Steps, generated
from lorakiln.answering.hops import Leg, joined
from lorakiln.answering.request import Query
from lorakiln.answering.snapshot import SnapshotView
from lorakiln.experiments.tracing import TracedWord, trace
from lorakiln.text.english import content_words
from lorakiln.text.sentences import sentences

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


def flare(question: str, words: Sequence[TracedWord], settled: int) -> Cut | None:
    """Drops the first sentence with an unlikely word, and searches by its likely ones."""
    lengths = (len(each.split()) for each in sentences(" ".join(word.text for word in words)))
    for start, end in pairwise(accumulate(lengths, initial=0)):
        sentence = words[start:end]
        if start >= settled and any(math.exp(word.logprob) < FLARE_TRIGGER for word in sentence):
            likely = (word.text for word in sentence if math.exp(word.logprob) >= FLARE_MASK)
            return Cut(start, " ".join([question, *likely]), start + 1)
    return None


def dragin(question: str, words: Sequence[TracedWord], settled: int) -> Cut | None:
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


TRIGGERS: dict[str, Callable[[str, Sequence[TracedWord], int], Cut | None]] = {
    "flare": flare,
    "dragin": dragin,
}


def triggered(view: SnapshotView, query: Query) -> Steps:
    """Drafts with one adapter, and goes on with another wherever a trigger's query finds one."""
    trigger, legs = TRIGGERS[view.settings.trigger], list[Leg]()
    searched, hits, prefill = query, query.hits, ""
    settled, retrievals_left = 0, view.settings.max_hops - 1
    while True:
        request = replace(query.prompt(hits), prefill=prefill)
        draft = yield from generated(replace(query, hits=hits), request)
        text = _continued(prefill, draft.text)
        may_go_on = retrievals_left and not draft.overflow
        words = traced(view, query.question, text, draft) if may_go_on else []
        used = {hit.adapter for hit, use in zip(hits, draft.uses, strict=True) if use.weight}
        while retrievals_left and (cut := trigger(query.question, words, settled)):
            found = yield Retrieve(replace(query, question=cut.query, history=()))
            settled, retrievals_left = cut.settled, retrievals_left - 1
            if found.hits and found.hits[0].adapter not in {None, *used}:
                break
        else:
            whole = joined([*legs, (searched, draft)])
            return replace(whole, text=text, token_ends=view.token_ends)
        kept = _first_words(text, cut.kept)
        if own := kept[len(prefill) :].strip():
            legs.append((searched, _shortened(draft, query.question, own)))
        searched, hits, prefill = found, found.hits[:1], kept


def traced(view: SnapshotView, question: str, text: str, draft: Candidate) -> list[TracedWord]:
    """Traces the text under the adapters of the draft, each with its weight."""
    uses = zip(draft.hits, draft.uses, strict=True)
    weights = {hit.adapter: use.weight for hit, use in uses if hit.adapter and use.weight}
    fetched = view.generator.adapters.fetch(weights)
    row = [(fetched[file].result(), weight) for file, weight in weights.items()]
    return view.runtime.compute.run(lambda: trace(view.generator.runner, row, question, text))


def _shortened(draft: Candidate, question: str, kept: str) -> Candidate:
    evidence = cite(question, kept, {n: draft.hits[n].passage for n in draft.sources})
    verdict: Verdict = "supported" if evidence else "unsupported"
    return replace(draft, text=kept, verdict=verdict, evidence=evidence)


def _first_words(text: str, count: int) -> str:
    return text.removesuffix(text.split(maxsplit=count)[-1]).rstrip()


def _continued(prefill: str, reply: str) -> str:
    return f"{prefill}{'' if reply[:1] in '.,;:' else ' '}{reply}".strip()
