"""Lets a correction, or a user's own pair, answer only its own question and rewordings of it."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import NamedTuple

from lorakiln.models.ask_models import loader_for
from lorakiln.models.compute import Runtime
from lorakiln.queries.rewording import (
    confidence_of,
    essence,
    is_same,
    one_adds_words,
    overlap,
    plainly_differ,
    subtly_differ,
)
from lorakiln.retrieval.catalog import Catalog
from lorakiln.retrieval.filtering import Filter
from lorakiln.retrieval.retriever import Retriever
from lorakiln.retrieval.scope import Scope
from lorakiln.schemas.asking import Why
from lorakiln.schemas.config import Ask, AskRole
from lorakiln.schemas.records import Hit, Passage, StoredCorrection
from lorakiln.schemas.snapshot import Snapshot
from lorakiln.store.store import Store
from lorakiln.text.english import stems

MIN_OVERLAP, CANDIDATES = 0.2, 3
"""The judges see only so many stored questions, which have this share of the question's words."""
LONGEST = 3
"""A rewording is at most so many times as long as the stored question, or 200 characters."""

Thresholds = dict[AskRole, float]
"""Gives the score that each judge must exceed, the quickest judge first."""
USUAL: Thresholds = {"entailment_judge": -2, "paraphrase_judge": -1.5}
STRICT: Thresholds = {"entailment_judge": -0.5, "paraphrase_judge": 0}
"""These hold for a judge alone, and for a difference that the judges easily overlook."""
LOOSE: Thresholds = {"entailment_judge": -3.5, "paraphrase_judge": 0.5}
"""These let keywords and free rewordings pass, which entail little. They don't hold where one
question adds words, since only entailment notices an added condition."""


class _Keyed(NamedTuple):
    correction: StoredCorrection
    essence: str
    stems: set[str]


class QuestionMatcher:
    """Matches a question to stored ones: by their words, and then by two models as judges."""

    def __init__(
        self,
        store: Store,
        snapshot: Snapshot,
        catalog: Catalog,
        retriever: Retriever,
        settings: Ask,
        runtime: Runtime,
        scope: Scope | None = None,
    ) -> None:
        self._store, self._snapshot, self._catalog = store, snapshot, catalog
        self._retriever, self._settings, self._runtime = retriever, settings, runtime
        self._scope = scope

    @property
    def needs_judges(self) -> bool:
        return bool(self._snapshot.corrections or self._snapshot.recipe.source.pairs)

    def keeps(self, question: str) -> Callable[[Hit], bool]:
        """Returns a test that refuses the hits that are own pairs for another question."""
        matches = self._matcher(question)
        return lambda hit: hit.passage.kind == "text" or matches(hit.passage.title)

    def find(self, question: str, filter: Filter, hits: Sequence[Hit]) -> Hit | None:
        """Returns the question's correction.

        Of equal ones for several documents, that of the best hit wins, or else the newest. A stale
        one gives way to any other.
        """
        fitting = [
            each for each in self._keyed if not _outgrows(question, each.correction.question)
        ]
        if not fitting:
            return None
        asked, own, matches = stems(question), essence(question), self._matcher(question)
        ranks = {hit.passage.document: n for n, hit in reversed([*enumerate(hits)])}

        def nearness(each: _Keyed) -> tuple[bool, float, int]:
            likeness = len(asked & each.stems) / max(1, len(asked | each.stems))
            rank = ranks.get(each.correction.document or "", len(hits))
            return each.essence != own, -likeness, rank

        near = (
            each
            for each in reversed(fitting)
            if each.essence == own or overlap(asked, each.stems) >= MIN_OVERLAP
        )
        stale = None
        for stored, _, _ in sorted(near, key=nearness):
            correction = self._admitted(stored, filter)
            if correction and matches(correction.question):
                hit = self._hit(correction, confidence_of(correction.question, question))
                if hit.why_unbaked == "correction":
                    return hit
                stale = stale or hit
        return stale

    def _matcher(self, question: str) -> Callable[[str], bool]:
        """Returns a test of whether a stored question is this one. It judges only the first few."""
        judged: dict[str, bool] = {}
        asked = stems(question)

        def matches(stored: str) -> bool:
            if _outgrows(question, stored):
                return False
            if is_same(stored, question):
                return True
            if stored not in judged and len(judged) < CANDIDATES:
                is_near = overlap(asked, stems(stored)) >= MIN_OVERLAP
                if is_near and not plainly_differ(stored, question):
                    judged[stored] = self._rewords(stored, question)
            return judged.get(stored, False)

        return matches

    def _admitted(self, correction: StoredCorrection, filter: Filter) -> StoredCorrection | None:
        """Returns the correction if the filter and the scope admit its document, if it has one."""
        if not (filter or self._scope):
            return correction
        rows = self._catalog.rows_of(correction.document) if correction.document else []
        if not (rows and self._retriever.admits(filter, rows)):
            return None
        is_stale = correction.document_hash != rows[0].document_hash
        return self._scope.correction(correction, is_stale) if self._scope else correction

    def _rewords(self, stored: str, question: str) -> bool:
        """Says whether the judges that load at present take the two for the same question."""
        roles = (role for role in USUAL if getattr(self._settings, role))
        loaders = {role: loader_for(role, self._settings, self._runtime) for role in roles}
        judges = {role: judge for role, loader in loaders.items() if (judge := loader.load())}
        if len(judges) < len(USUAL) or subtly_differ(stored, question):
            enough = [STRICT]
        else:
            enough = [USUAL] if one_adds_words(stored, question) else [USUAL, LOOSE]
        for role, judge in judges.items():
            score = self._runtime.compute.run(partial(judge.same_question, stored, question))
            if not (enough := [least for least in enough if score > least[role]]):
                return False
        return bool(judges)

    def _hit(self, correction: StoredCorrection, confidence: float) -> Hit:
        rows = self._catalog.rows_of(correction.document) if correction.document else []
        is_stale = correction.staleness({row.document: row.document_hash for row in rows})
        why: Why = "stale-correction" if is_stale else "correction"
        passage = Passage(correction.id, 0, correction.question, correction.answer, "correction")
        return Hit(passage, confidence, 0, correction.adapter, "", None, why)

    @cached_property
    def _keyed(self) -> list[_Keyed]:
        stored = self._store.corrections.read(self._snapshot.corrections)
        return [_Keyed(each, essence(each.question), stems(each.question)) for each in stored]


def _outgrows(question: str, stored: str) -> bool:
    return len(question) > max(200, LONGEST * len(stored))
