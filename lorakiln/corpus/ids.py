"""Gives each document an id that no other has, and lets a stored one keep the id that it has.

A document's plain id is its file's name or its row's id. Where several files have the same, it is
qualified with as much of the path as tells them apart: `@hr/index.md`, `@fares.csv/1`. The `@`
keeps it from being mistaken for a path below a source.
"""

import logging
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from lorakiln.corpus.claims import Claim, Claims
from lorakiln.corpus.known import Known
from lorakiln.corpus.sources import names_above
from lorakiln.schemas.records import Passage
from lorakiln.schemas.snapshot import passages_version

log = logging.getLogger(__name__)

ALIKE = 0.5  # an edited document shares this much of its words with its last version


@dataclass
class IdAssigner:
    claims: Claims
    known: Known
    is_partial: bool
    """Only some files of one source were read, so a plain id is tried first: it loads one part."""

    def assign(self) -> None:
        claims = self.claims
        for claim in claims if self.known.tombstones or self.known.may_have_qualified() else ():
            if (id := self.former_id(claim)) != claim.plain:
                claim.wanted = claim.id = id
                claims.save(claim)
        for id in claims.contested():
            keepers = self._keepers(id, rivals := claims.having("wanted", id))
            for claim in (claim for claim in rivals if claim not in keepers):
                claim.id = ""
                claims.save(claim)
        for claim in claims.without_id():
            free = (
                i for i in self._distinct_ids(claim) if not (self._is_taken(i) or self.known.row(i))
            )
            claim.id = next(free, claim.plain)
            claims.save(claim)
            if claim.id == claim.plain:
                claims.fail(claim, f"{claim.file.uri}: duplicate id {claim.plain!r}")
        self._return_to_erased_ids()

    def _is_taken(self, id: str) -> bool:
        return bool(self.claims.having("wanted", id) or self.claims.having("id", id))

    def _return_to_erased_ids(self) -> None:
        """Drops an erased document's pairs, or gives it its id again if it was only renamed.

        Its tombstone may know its passages only together with those pairs.
        """
        for id in [id for id in self.claims.pairs if not self._is_taken(id)]:
            if (versions := self.known.erased_versions(id)) is not None:
                log.warning("skipped the pairs of %s: it was erased", id)
                keys = [pair.passage(0).key for pair in self.claims.pairs.pop(id)]
                for claim in (c for c in self.claims if c.hash and not self.known.row(c.id)):
                    if passages_version([*claim.text_keys, *keys]) in versions:
                        claim.id = id
                        self.claims.save(claim)

    def former_id(self, claim: Claim) -> str:
        """Returns the qualified id under which it was stored or erased, or else its plain id."""
        known, origin = self.known, claim.file.name
        is_plain = self.is_partial and known.origin(claim.plain) == origin
        for id in reversed(claim.file.qualified_ids(claim.plain)):
            is_stored = not is_plain and known.origin(id) == origin
            if is_stored or known.erased_versions(id) is not None:
                return id
        return claim.plain

    def _keepers(self, id: str, rivals: list[Claim]) -> list[Claim]:
        """Returns the claims that get the id. Only an erased id, never baked, has several."""
        if (versions := self.known.erased_versions(id)) is not None:
            # Any of them may be the erased one after an edit, unless one is it as it was.
            return [claim for claim in rivals if claim.hash_as(id) in versions] or rivals
        if (origin := self.known.origin(id)) is None:
            return rivals if len(rivals) == 1 and self._is_alone(id) else []
        if (heir := self._heir(id, origin, rivals)) and self._may_be_hidden(id, origin, heir):
            if heir.file.name != origin:
                return []
            doubt = f"the stored {id!r} may come from another {origin}, which is damaged"
            self.claims.fail(heir, f"{heir.place}: not used, since {doubt}")
        return [heir] if heir else []

    def _heir(self, id: str, origin: str, rivals: list[Claim]) -> Claim | None:
        """Returns the claim that is the stored document, whose row doesn't name its source."""
        rivals = [claim for claim in rivals if claim.file.name == origin] or rivals
        if len(rivals) == 1:
            return rivals[0]
        unchanged = [claim for claim in rivals if self._is_unchanged(id, claim)]
        scores = dict.fromkeys(unchanged, 1.0) or {c: self._likeness(id, c) for c in rivals}
        best = max(*scores.values(), ALIKE)
        alike = [claim for claim, score in scores.items() if score == best]
        familiar = [c for c in alike or rivals if c.file.folder in self._familiar_folders]
        if alike or len(familiar) == 1:
            return min(familiar or alike, key=lambda claim: claim.file.qualifiers)
        log.warning("%s changes its id: several files have it, and none is like the stored one", id)
        return None

    def _may_be_hidden(self, id: str, origin: str, claim: Claim) -> bool:
        """Returns whether the stored document is likelier to be in another file, a damaged one."""
        damaged = (f for name in names_above(origin) for f in self.claims.damaged.get(name, ()))
        if not claim.hash or all(file == claim.file for file in damaged):
            return False
        return not self._is_unchanged(id, claim) and self._likeness(id, claim) <= ALIKE

    def _is_unchanged(self, id: str, claim: Claim) -> bool:
        row = self.known.row(id)
        return row is not None and row.document_hash == claim.hash_as(id)

    def _likeness(self, id: str, claim: Claim) -> float:
        """Compares the claim with the stored document. One that is unreadable may well be alike."""
        if not claim.hash:
            return ALIKE
        new = self.claims.spool.read(claim.number, id)
        return likeness(words_of(self.known.passages(id)), words_of(new))

    def _distinct_ids(self, claim: Claim) -> list[str]:
        """Returns the claim's qualified ids that no other file of the same name could get."""
        ids = claim.file.qualified_ids(claim.plain)
        pairs = zip(ids, claim.file.qualifiers[-len(ids) :], strict=True)
        return [id for id, qualifier in pairs if self._qualifier_counts[qualifier] == 1]

    def _is_alone(self, plain: str) -> bool:
        return len(self.claims.having("plain", plain)) == 1

    @cached_property
    def _qualifier_counts(self) -> Counter[str]:
        files = set(self.claims.files) | {
            file for each in self.claims.damaged.values() for file in each if file
        }
        return Counter(qualifier for file in files for qualifier in file.qualifiers)

    @cached_property
    def _familiar_folders(self) -> set[str]:
        """Returns the sources that have a stored document which no other claims."""
        alone = (claim for claim in self.claims if self._is_alone(claim.plain))
        return {c.file.folder for c in alone if self.known.origin(c.plain) == c.file.name}


def likeness(old: set[str], new: set[str]) -> float:
    """Returns Dice's coefficient of two documents' words."""
    return 2 * len(old & new) / (len(old) + len(new) or 1)


def words_of(passages: Iterable[Passage]) -> set[str]:
    return {word for p in passages for word in re.findall(r"\w+", f"{p.title} {p.text}".lower())}
