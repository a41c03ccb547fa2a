"""Compares texts by their pairs of adjacent words, and sketches a text so that it can be forgotten.

A text's *subject* is the name, number or word that tells it from others of its template.
"""

import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from hashlib import blake2b
from itertools import pairwise
from typing import Literal, Self

import numpy as np

from lorakiln.schemas.keys import digest
from lorakiln.schemas.records import Passage
from lorakiln.schemas.snapshot import Sketch
from lorakiln.text.english import content_words
from lorakiln.text.sentences import sentences, words

NEAR, RELATED = 0.4, 0.2
"""Versions of one text share `NEAR` of their pairs or more, and texts of one template `RELATED`."""
SHORT, TINY = 40, 12  # words
_BANDS, _BAND_PAIRS = 256, 6
_DATES = frozenset(
    words(
        "monday tuesday wednesday thursday friday saturday sunday january february march april may "
        "june july august september october november december"
    )
)
_FACTORS_b1 = np.array([[int(digest("band", n)[:16], 16) | 1] for n in range(_BANDS)], np.uint64)


class Shingles:
    """Holds a text's words. Stores depend on `hash` and on sketches, which must never change."""

    def __init__(self, text: str) -> None:
        self.text, self.words = text, words(text)
        self.pairs = set(map(" ".join, pairwise(["^", *self.words, "$"])))
        self.is_short = len(self.words) < SHORT

    @classmethod
    def of(cls, passages: Iterable[Passage]) -> Self:
        """Joins a document's passages, without the own pairs that may be attached to it."""
        every, lines, title = list(passages), [], ""
        for passage in [p for p in every if p.kind == "text"] or every:
            lines += [passage.text] if passage.title == title else [passage.title, passage.text]
            title = passage.title
        return cls("\n\n".join(lines))

    @cached_property
    def hash(self) -> str:
        """Identifies the text, whatever its case, spacing and punctuation."""
        return digest("words", self.words or self.text)

    @cached_property
    def terms(self) -> set[str]:
        return self.pairs.union(self.words)

    @cached_property
    def names(self) -> set[str]:
        """Returns the capitalised words. In a long text, starting one sentence makes no name."""
        counts = Counter[str]()
        for sentence in sentences(self.text):
            for n, word in enumerate(re.findall(r"[^\W\d_]{2,}", sentence)):
                if word[0].isupper():
                    counts[word] += 2 if n or self.is_short else 1
                else:
                    counts[word.capitalize()] -= len(self.words)
        found = (word for word, count in counts.items() if count > 1)
        return set(content_words(" ".join(found))) - _DATES

    @cached_property
    def numbers(self) -> set[str]:
        return {word for word in self.words if word in _DATES or re.search(r"\d", word)}

    def runs(self, length: int) -> set[tuple[str, ...]]:
        return set(zip(*(self.words[n:] for n in range(length)), strict=False))

    def likeness(self, other: Self) -> float:
        """Returns Jaccard's index of their pairs."""
        shared = len(self.pairs & other.pairs)
        return shared / (len(self.pairs) + len(other.pairs) - shared)

    def replaced(self, other: Self) -> Literal["name", "number", "word"] | None:
        """Says what kind of word each has that the other lacks. A mere addition replaces none."""
        lost, gained = set(self.words) - set(other.words), set(other.words) - set(self.words)
        if lost & self.names and gained & other.names:
            return "name"
        if lost & self.numbers and gained & other.numbers:
            return "number"
        return "word" if lost and gained else None

    def subject(self, others: Sequence[Self]) -> str | None:
        """Returns the term that best tells it from related texts, "" if it needs none, or None."""

        def rank(term: str) -> tuple[int, int]:
            parts = term.split()
            if self.names.issuperset(parts):
                return 2 + len(parts), sum(map(own.__contains__, parts))
            return (2, len(term)) if term in self.numbers else (2 - len(parts), 0)

        own = dict.fromkeys([*self.words, *map(" ".join, pairwise(self.words))])
        for other in others:
            own = {term: None for term in own if term not in other.terms}
        best = max(own, key=rank, default=None)
        return best if others or (best and self.is_short and rank(best)[0] > 2) else ""

    def sketch(self, subject: str) -> Sketch:
        bands = sorted(set(self.bands()), key=_hash)
        probes = (_hash(band + subject.encode()) for band in bands if subject)
        return Sketch(" ".join(map(_hash, bands)), " ".join(probes))

    def bands(self) -> Iterator[bytes]:
        """Yields samples of the text, of which a near copy is likely to have one too.

        Each is a bottom-k MinHash. It covers six pairs at once, so its hash can't be undone word by
        word. A tiny text has too few pairs, and is sampled with each word left out in turn.
        """
        hashes_n = np.array([zlib.crc32(pair.encode()) for pair in self.pairs], np.uint64) + 1
        if len(hashes_n) > _BAND_PAIRS:
            for factors_b1 in np.array_split(_FACTORS_b1, min(_BANDS, 1 + len(hashes_n) // 2000)):
                least_bk = np.partition(factors_b1 * hashes_n, _BAND_PAIRS)[:, :_BAND_PAIRS]
                yield from map(bytes, np.sort(least_bk).astype("<u8", order="C"))
        if 3 < len(self.words) <= TINY:
            for n in range(len(self.words) + 1):
                yield " ".join(self.words[:n] + self.words[n + 1 :]).encode()


class SketchIndex:
    """Finds the sketches of which a text is a near copy."""

    def __init__(self, sketches: Iterable[tuple[str, Sketch]]) -> None:
        self._bands: dict[str, list[tuple[str, str]]] = defaultdict(list)
        for owner, sketch in sketches:
            probes = iter(sketch.probes.split())
            for band in sketch.bands.split():
                self._bands[band].append((owner, next(probes, "")))

    def owners(self, text: Shingles) -> set[str]:
        """Returns the owners of the sketches whose band and subject the text has."""
        starts = (" ".join(text.words[:n]).encode() for n in range(4, TINY))  # it may have grown
        found: dict[str, list[tuple[bytes, str]]] = defaultdict(list)
        for band in {*text.bands(), *starts} if self._bands else ():
            for owner, probe in self._bands.get(_hash(band), ()):
                found[owner].append((band, probe))

        def has_subject(band: bytes, probe: str) -> bool:
            return not probe or any(_hash(band + term.encode()) == probe for term in text.terms)

        return {
            owner
            for owner, bands in found.items()
            if (len(bands) > 1 or text.is_short) and any(has_subject(*each) for each in bands)
        }


def _hash(data: bytes) -> str:
    return blake2b(data, digest_size=6).hexdigest()
