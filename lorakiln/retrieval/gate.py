"""Finds the correction of a question: the one whose own question it is, or is a rewording of."""

from collections.abc import Sequence
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from lorakiln.models.compute import Runtime
from lorakiln.retrieval.catalog import Catalog
from lorakiln.retrieval.filtering import Filter
from lorakiln.retrieval.judges import judges
from lorakiln.retrieval.retriever import Retriever
from lorakiln.retrieval.rewording import essence, overlap, plainly_differ
from lorakiln.schemas.asking import Why
from lorakiln.schemas.config import Ask
from lorakiln.schemas.english import stems
from lorakiln.schemas.records import Hit, Passage, StoredCorrection
from lorakiln.schemas.snapshot import Snapshot
from lorakiln.store.store import Store

MIN_OVERLAP, CANDIDATES = 0.3, 3
"""The judges see only so many corrections, which have this share of the question's words."""
LONGEST = 3
"""A rewording is at most so many times as long as the corrected question, or 200 characters."""
REWORDED_CONFIDENCE = 0.95
LEAST = {"entailment": -2, "paraphrase": -1.5}
LEAST_ALONE = {"entailment": -0.5, "paraphrase": 0}


class _Keyed(NamedTuple):
    correction: StoredCorrection
    essence: str
    stems: set[str]


class Gate:
    def __init__(
        self,
        store: Store,
        snapshot: Snapshot,
        catalog: Catalog,
        retriever: Retriever,
        settings: Ask,
        runtime: Runtime,
    ) -> None:
        self._store, self._snapshot, self._catalog = store, snapshot, catalog
        self._retriever, self._settings, self._runtime = retriever, settings, runtime

    def find(self, question: str, filter: Filter, hits: Sequence[Hit]) -> Hit | None:
        """Of equal corrections for several documents, the best hit's wins, or else the newest."""
        if not self._snapshot.corrections:
            return None
        asked, own = stems(question), essence(question)
        ranks = {hit.passage.document: n for n, hit in reversed([*enumerate(hits)])}

        def nearness(each: _Keyed) -> tuple[bool, float, int]:
            likeness = len(asked & each.stems) / max(1, len(asked | each.stems))
            return (
                each.essence != own,
                -likeness,
                ranks.get(each.correction.document or "", len(hits)),
            )

        near = (
            k
            for k in reversed(self._keyed)
            if k.essence == own or overlap(asked, k.stems) >= MIN_OVERLAP
        )
        admitted = (
            k for k in sorted(near, key=nearness) if self._may_hold(k.correction, question, filter)
        )
        for correction, its, _ in islice(admitted, CANDIDATES):
            if its == own or self._rewords(correction.question, question):
                return self._hit(correction, 1 if its == own else REWORDED_CONFIDENCE)
        return None

    def load(self) -> None:
        """Loads now what the first corrected question would wait for."""
        if self._keyed:
            judges(self._settings, self._runtime)

    def _may_hold(self, correction: StoredCorrection, question: str, filter: Filter) -> bool:
        is_long = len(question) > max(200, LONGEST * len(correction.question))
        if is_long or plainly_differ(correction.question, question):
            return False
        if not (filter and correction.document):
            return True
        return self._retriever.admits(filter, self._catalog.rows_of(correction.document))

    def _rewords(self, corrected: str, question: str) -> bool:
        every = judges(self._settings, self._runtime)
        passes = (
            judge(corrected, question) > (LEAST if len(every) > 1 else LEAST_ALONE)[kind]
            for kind, judge in every.items()
        )
        return bool(every) and self._runtime.compute.run(lambda: all(passes))

    def _hit(self, correction: StoredCorrection, confidence: float) -> Hit:
        rows = self._catalog.rows_of(correction.document) if correction.document else []
        is_stale = correction.staleness({row.document: row.document_hash for row in rows})
        why: Why = "stale-correction" if is_stale else "correction"
        passage = Passage(correction.id, 0, correction.question, correction.answer)
        return Hit(passage, confidence, 0, correction.adapter, "", None, why)

    @cached_property
    def _keyed(self) -> list[_Keyed]:
        stored = self._store.corrections.read(self._snapshot.corrections)
        return [_Keyed(each, essence(each.question), stems(each.question)) for each in stored]
