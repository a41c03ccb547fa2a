"""Finds the passage that a file's rows were written for, though it may have moved or changed."""

import difflib
import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import astuple
from functools import cache

from lorakiln.corpus.augmentations import Address, RowGroup
from lorakiln.corpus.scan import Corpus
from lorakiln.pipelines.baseline import Baseline
from lorakiln.schemas.errors import DamagedError, InputError
from lorakiln.schemas.keys import digest
from lorakiln.schemas.records import SeenRows
from lorakiln.schemas.snapshot import erased_hashes, part_number, tombstone_id

log = logging.getLogger(__name__)


class Placement:
    def __init__(
        self,
        baseline: Baseline,
        corpus: Corpus,
        text_keys: Mapping[str, Sequence[str]],
        owners: Mapping[str, str],
    ) -> None:
        """`text_keys` lists the passages of each next document, and `owners` is its inverse."""
        self._baseline, self._corpus, self._text_keys = baseline, corpus, text_keys
        self._owners = owners
        self._erased = erased_hashes(baseline.tombstones)
        self._manifest = cache(baseline.store.parts.manifest)
        self._seen: dict[str, list[SeenRows]] = defaultdict(list)
        self._outdated: set[str] = set()
        """Has the hashes of the rows that were used with a text that is gone."""
        for note in baseline.store.seen_rows.read().values():
            for each in note:
                self._seen[each.address].append(each)
                self._outdated.update(() if each.text_key in self._owners else each.rows)
        self.newly_seen: list[SeenRows] = []
        self.problems: list[str] = []

    def text_key(self, group: RowGroup) -> str | None:
        """Returns the key of the rows' passage, or None if that is gone. Raises for bad rows."""
        document, address = group.address.document, digest(astuple(group.address))
        is_skipped = document in self._corpus.documents or tombstone_id(document) in self._erased
        if is_skipped and document not in self._text_keys:
            log.warning("skipped the pairs of %s: it was erased", document)
            return None
        rows = {digest(pair.question, pair.answer)[:12] for pair in group.pairs}
        seen = self._seen[address]
        key = next((each.text_key for each in seen if rows == set(each.rows)), None)
        if key is None:
            if group.address.text_key:
                key = seen[0].text_key if seen else self._tied(group)
            else:
                key = self._before_the_edit(document, rows, seen)
                if not key and (document in self._text_keys or not seen):
                    key = self._untied(group, rows)
            self.newly_seen += [SeenRows(address, key, sorted(rows))] if key else []
        if key in self._owners:
            return key
        self.problems.append(f"{group.place}: {self._why_unused(group.address)}")
        return None

    def _before_the_edit(self, document: str, rows: set[str], seen: list[SeenRows]) -> str | None:
        """Returns the text that half of the rows were used with, if the document still has it."""
        keys = self._text_keys.get(document, self._owners)  # under any id, after a rename
        kept = ((len(rows.intersection(s.rows)), s.text_key) for s in seen if s.text_key in keys)
        count, key = max(kept, default=(0, None))
        return key if 2 * count >= len(rows) else None

    def _tied(self, group: RowGroup) -> str | None:
        """Returns the rows' own text key, if their document and position have ever led to it."""
        document, position, key = astuple(group.address)
        if key not in self._owners:
            self._require_known(group)
        elif not any(
            key in (keys if position is None else keys[position : position + 1])
            for keys in self._versions(document)
        ):
            self._require_known(group)
            owner = document if key in self._text_keys.get(document, ()) else self._owners[key]
            actual = self._text_keys[owner].index(key)
            raise InputError(
                f"{group.place}: its text_key is that of position {actual} of {owner}; correct the "
                "row, or leave the text_key out"
            )
        return group.address.text_key

    def _untied(self, group: RowGroup, rows: set[str]) -> str | None:
        document, position = group.address.document, group.address.position
        if not (keys := self._text_keys.get(document)):
            self._require_known(group)
            return None
        if position is None and self._count_texts(document) > 1:
            raise InputError(
                f"{group.place}: {document} has {len(keys)} passages, so the row needs a position; "
                "`lorakiln passages` lists them"
            )
        if (position or 0) >= len(keys):
            raise InputError(
                f"{group.place}: {document} has no position {position}; they count from 0, and "
                f"its last is {len(keys) - 1}"
            )
        if outdated := len(rows & self._outdated):
            self.problems.append(
                f"{group.place}: {outdated} of these {len(rows)} pairs for {document} were written "
                "for an earlier text; they are used, since the rows were edited too, so check them"
            )
        return keys[position or 0]

    def _count_texts(self, document: str) -> int:
        """Counts its passages, without the own pairs that may be attached to it."""
        if len(self._text_keys[document]) == 1:
            return 1
        if document in self._corpus.documents:
            passages = list(self._corpus.spool.passages([document]))
        else:
            passages = self._baseline.passages([document])[document]
        return sum(passage.kind == "text" for passage in passages)

    def _versions(self, document: str) -> Iterator[Sequence[str]]:
        """Yields its text keys as they are now, and then as each snapshot has them."""
        yield self._text_keys.get(document, [])
        for snapshot in reversed(self._baseline.history):
            part = snapshot.parts[part_number(document, len(snapshot.parts))]
            with suppress(DamagedError):
                yield [r.text_key for r in self._manifest(part.manifest) if r.document == document]

    def _require_known(self, group: RowGroup) -> None:
        document = group.address.document
        if not (document in self._corpus.failed_ids or any(self._versions(document))):
            nearest = difflib.get_close_matches(document, self._text_keys, n=1)
            hint = f"; did you mean {nearest[0]!r}?" if nearest else ""
            raise InputError(f"{group.place}: no document {document!r} was read{hint}")

    def _why_unused(self, address: Address) -> str:
        document, position = address.document, address.position
        if document not in self._text_keys:
            return f"the pairs for {document} are not used, since it is gone or can't be read"
        where = document if position is None else f"position {position} of {document}"
        return (
            f"the pairs for {where} are not used, since the text has changed; delete them, or "
            "check them and give them the text_key that `lorakiln passages` now prints"
        )
