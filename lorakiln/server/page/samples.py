"""Chooses questions to try, from the pairs that adapters were trained on. Probes stay unseen."""

from contextlib import suppress
from functools import partial
from heapq import nlargest
from itertools import chain, islice, zip_longest
from pathlib import PurePath
from weakref import WeakKeyDictionary

from lorakiln.answering.citations import cite
from lorakiln.answering.request import AskRequest, Query
from lorakiln.answering.snapshot import SnapshotView
from lorakiln.queries.forms import form_of
from lorakiln.schemas.errors import DamagedError
from lorakiln.schemas.records import File, Hit, Pair, Passage, titled
from lorakiln.server import limits
from lorakiln.server.page.contents import PAGE_PARTS, by_document, sums
from lorakiln.store.artefacts import augmentation_name
from lorakiln.store.cache import Cache
from lorakiln.store.store import Store
from lorakiln.text.english import POINTERS, stems
from lorakiln.text.sentences import words

SAMPLES = 5
PASSAGES_TRIED, PAIRS_TRIED = 10, 2
"""These bound the reads and the searches that a snapshot's samples cost."""
_SPECIFIC = 4
"""A question with so many content words names its subject, and more only make it longer."""


class SampleQuestions:
    def __init__(self, store: Store) -> None:
        def read(augmentation: File) -> tuple[list[Pair], int]:
            return store.augmentations.read(PurePath(augmentation.uri).stem).pairs, 1

        # It keeps nothing, and is here for its parallel reads and their timeout.
        self._pairs = Cache(read, 0, limits.STORE_SECONDS)
        self._chosen: WeakKeyDictionary[SnapshotView, dict[Passage, str]] = WeakKeyDictionary()

    def questions(self, view: SnapshotView) -> list[str]:
        """Returns a question for each of a few baked passages, and none if nothing is baked."""
        hits = _candidates(view)
        if view not in self._chosen:
            self._chosen[view] = self._choose(view, hits)
        chosen = self._chosen[view]
        return [*dict.fromkeys(chosen[hit.passage] for hit in hits if hit.passage in chosen)]

    def _choose(self, view: SnapshotView, hits: list[Hit]) -> dict[Passage, str]:
        """Keeps to questions with which a search finds their own passage first, if any does."""
        best = self._best_questions(hits)
        chosen: dict[Passage, str] = {}
        for passage, questions in best.items():
            if question := next((q for q in questions if _finds(view, q, passage)), None):
                chosen[passage] = question
            if len(chosen) == SAMPLES:
                break
        return chosen or {passage: best[passage][0] for passage in islice(best, SAMPLES)}

    def _best_questions(self, hits: list[Hit]) -> dict[Passage, list[str]]:
        """Leaves out a passage whose pairs are damaged, which is for `verify` to report."""
        files = {hit.passage: File(augmentation_name(hit.augmentation_key), "", 0) for hit in hits}
        reads, best = self._pairs.fetch(files.values()), {}
        for passage, file in files.items():
            with suppress(DamagedError):
                if pairs := nlargest(PAIRS_TRIED, reads[file].result(), partial(_merit, passage)):
                    best[passage] = [pair.question for pair in pairs]
        return best


def _candidates(view: SnapshotView) -> list[Hit]:
    """Returns baked passages, of as many documents as it can, and the best learned first."""

    def weakness(hit: Hit) -> float:
        return -(hit.probe_recall or 0)

    parts = (n for n in range(len(view.snapshot.parts)) if sums(view, n).baked)
    documents: list[list[Hit]] = []
    for part in islice(parts, PAGE_PARTS):
        baked = ([hit for hit in hits if hit.adapter] for hits in by_document(view, part))
        documents += [sorted(hits, key=weakness) for hits in baked if hits]
        if len(documents) >= PASSAGES_TRIED:
            break
    in_turns = zip_longest(*sorted(documents, key=lambda hits: weakness(hits[0])))
    return list(islice(filter(None, chain.from_iterable(in_turns)), PASSAGES_TRIED))


def _merit(passage: Passage, pair: Pair) -> tuple[int, ...]:
    """Ranks first a question for a fact that stands alone, and keeps to its answer's sentence."""
    asked, said = stems(pair.question), words(pair.question)
    citations = cite(pair.question, pair.answer, {0: passage})
    known = stems(titled(passage.title, " ".join(each.sentence for each in citations)))
    return (
        form_of(pair.question) == "fact" and POINTERS.isdisjoint(said),
        bool(citations) or passage.kind == "pair",
        -len(asked - known),
        min(len(asked), _SPECIFIC),
        -len(said),
    )


def _finds(view: SnapshotView, question: str, passage: Passage) -> bool:
    found = view.retrieve(Query.of(AskRequest(question, k=1), view.settings))
    is_first = [hit.passage.key for hit in found.hits] == [passage.key]
    return is_first and found.relevance >= view.settings.min_relevance
