"""Draws what a retrofit trains on: passages and pairs, with their neighbours in the store."""

import random
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, cycle, islice
from typing import TypeVar

from lorakiln.answering.snapshot import SnapshotView
from lorakiln.corpus.scan import scan
from lorakiln.experiments.retro import chunks
from lorakiln.experiments.retro.training import Group
from lorakiln.models.chat import Chat
from lorakiln.objects.locate import Location
from lorakiln.schemas.errors import InputError
from lorakiln.schemas.records import Hit, ManifestRow, Passage
from lorakiln.schemas.snapshot import tombstone_id
from lorakiln.store.erasure import Erasure

NEIGHBOURS, PAIRS_PER_GROUP = 2, 8
Item = TypeVar("Item")


class Samples:
    def __init__(self, view: SnapshotView) -> None:
        self._view, self._rng = view, random.Random(0)
        self._chat = Chat.load(view.base.folder, view.snapshot.fingerprints.base)
        self.learned: set[str] = set()
        """Has the versions and hashed ids of all that was drawn or retrieved, for `erase`."""

    def of_store(self, count: int) -> Iterator[Group]:
        """Yields passages and, if there are baked ones, by turns the pairs of one of those."""
        rows = list({row.text_key: row for row in self._view.catalog.rows()}.values())
        baked = self._drawn([row for row in rows if row.adapter], count)
        passages = (
            self._view.catalog.hit(row.vector_id).passage for row in self._drawn(rows, count)
        )
        texts = (self._of_passage(self._noted(passage)) for passage in passages)
        if not baked:
            return texts
        groups = zip(map(self._of_pairs, baked), texts, strict=True)
        return filter(None, chain.from_iterable(groups))

    def of_sources(self, sources: Sequence[Location], count: int) -> Iterator[Group]:
        view, recipe = self._view, self._view.snapshot.recipe
        erased = Erasure.of(view.store, view.snapshot)
        reading = recipe.source.model_copy(update={"include": (), "exclude": (), "pairs": None})
        with scan(sources, recipe.chunking, reading, view.store.uri) as corpus:
            if corpus.problems:
                raise InputError(corpus.problems[0].message)
            versions = {
                id: v for id, v in corpus.documents.items() if not erased.covers(id, v.hash)
            }
            places = [(id, n) for id, own in versions.items() for n in range(len(own.text_keys))]
            if not (drawn := self._drawn(places, count)):
                raise InputError(f"no documents in {', '.join(map(str, sources))}")
            passages = [[*corpus.spool.passages([id])][n] for id, n in drawn]
        self.learned |= {each for id, _ in drawn for each in (tombstone_id(id), versions[id].hash)}
        return map(self._of_passage, passages)

    def _drawn(self, items: list[Item], count: int) -> list[Item]:
        """Returns so many, and repeats none before all have had their turn."""
        return [*islice(cycle(self._rng.sample(items, min(count, len(items)))), count)]

    def _of_passage(self, passage: Passage) -> Group:
        return [chunks.of_passage(self._chat, passage, partial(self._neighbours, passage.document))]

    def _of_pairs(self, row: ManifestRow) -> Group:
        self._noted(self._view.catalog.hit(row.vector_id).passage)
        pairs = self._view.store.augmentations.read(row.augmentation_key).pairs
        drawn = self._rng.sample(pairs, min(len(pairs), PAIRS_PER_GROUP))
        return [chunks.of_pair(self._chat, pair, partial(self._neighbours, None)) for pair in drawn]

    def _neighbours(self, own: str | None, query: str, continuation: str) -> list[str]:
        """Leaves out a passage's own document, and any copy of what is to be predicted."""
        wanted = "".join(continuation.split()).strip("\ufffd")

        def keeps(hit: Hit) -> bool:
            return hit.passage.document != own and wanted not in "".join(hit.passage.titled.split())

        hits = self._view.retriever.find(query, NEIGHBOURS, keeps=keeps).hits
        return [self._noted(hit.passage).titled for hit in hits]

    def _noted(self, passage: Passage) -> Passage:
        row, *_ = self._view.catalog.rows_of(passage.document)
        self.learned |= {tombstone_id(row.document), row.document_hash}
        return passage
