"""Finds what may still hold an erased document's text, but can't be shown to be that document."""

from collections import defaultdict
from collections.abc import Collection, Iterator

from lorakiln.corpus.shingles import NEAR, RELATED
from lorakiln.maintenance.lineage import SENTENCE_WORDS, Lineage, are_adjacent
from lorakiln.maintenance.versions import StoredVersion
from lorakiln.schemas.keys import digest
from lorakiln.schemas.records import StoredCorrection, Warmup
from lorakiln.text.sentences import sentences, words

BOILERPLATE = 3
"""A sentence that more other documents have is nobody's own."""
WARMUP = "warm-up"


class Suspects:
    """Finds the suspects by hashes, so that a later erase can name them when the text is gone."""

    def __init__(
        self, lineage: Lineage, corrections: Collection[StoredCorrection], warmups: list[Warmup]
    ) -> None:
        self._lineage, self._corrections, self._warmups = lineage, corrections, warmups

    def find(self) -> dict[str, str]:
        """Returns the reasons by the suspects' hashes."""
        lineage = self._lineage
        found = {v.mark: why for own in lineage.texts for v, why in self._lookalikes(own)}
        sharers = (version for key in lineage.passages for version in lineage.others.get(key, ()))
        found |= {version.mark: "has a passage of it" for version in sharers}
        for each in self._corrections:
            if lineage.is_quoted(f"{each.question}\n\n{each.answer}"):
                found[_mark(each)] = "quotes it"
            elif lineage.texts and each.document and not lineage.has(each.document):
                found[_mark(each)] = "is for a document that is gone, which it may once have been"
        for warmup in self._warmups:
            found[warmup.key] = "may have been trained on its text; make a new one, bake and gc"
        return found

    def names(self) -> Iterator[tuple[str, str]]:
        """Yields the hash and the name of everything in the store that could be a suspect."""
        lineage = self._lineage
        yield from ((v.mark, v.document) for v in lineage.versions if v not in lineage.own)
        yield from ((_mark(each), each.id) for each in self._corrections)
        yield from ((warmup.key, WARMUP) for warmup in self._warmups)

    def _lookalikes(self, own: StoredVersion) -> Iterator[tuple[StoredVersion, str]]:
        lineage, ours = self._lineage, self._lineage.texts[own]
        siblings, subject = self._siblings(own), lineage.subject(own)
        form = {term for version in siblings for term in lineage.near[version].terms}
        distinct, quoting = ours.pairs - form, defaultdict(list)
        said = (" ".join(words(each)) for each in sentences(ours.text))
        long = [f" {each} " for each in said if each.count(" ") + 1 >= SENTENCE_WORDS]
        for version, theirs in lineage.near.items():
            line = f" {' '.join(theirs.words)} "
            for sentence in (sentence for sentence in long if sentence in line):
                quoting[sentence].append(version)
            if version in siblings:
                continue
            likeness, shared = ours.likeness(theirs), len(distinct & theirs.pairs)
            has_subject = bool(subject) and subject in theirs.terms
            if not lineage.is_beside(version) and are_adjacent(own, version):
                if has_subject or (likeness >= RELATED and shared):
                    yield version, "may be it, before or after an edit"
            elif likeness >= NEAR and (has_subject or not siblings or 2 * shared > len(distinct)):
                yield version, "is nearly the same text"
            if shared >= max(3, min(len(ours.pairs), len(theirs.pairs)) / 2):
                yield version, "has much of its text"
        for versions in quoting.values():
            if len({v.document for v in versions}) <= BOILERPLATE and siblings.isdisjoint(versions):
                yield from ((version, "has a sentence of it") for version in versions)

    def _siblings(self, own: StoredVersion) -> set[StoredVersion]:
        """Returns the documents beside it that only fill in the same form differently."""
        lineage, ours = self._lineage, self._lineage.texts[own]
        replaced = ((v, ours.replaced(lineage.near[v])) for v in lineage.relatives(own))
        changes = {version: change for version, change in replaced if change}
        # One long lookalike may well be a draft, and so may a few that differ in plain words.
        count = len({version.document for version in changes})
        few = 1 if ours.is_short else 2
        needed = {"word": BOILERPLATE, "name": few, "number": few}
        return {version for version, change in changes.items() if count >= needed[change]}


def _mark(correction: StoredCorrection) -> str:
    return digest(correction.id, correction.question, correction.answer)
