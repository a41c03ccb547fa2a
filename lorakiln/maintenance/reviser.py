"""Rewrites a store's snapshots without a document, and finds the files that still hold it."""

from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import PurePosixPath

from lorakiln.maintenance.gc import Sweep, is_temporary
from lorakiln.maintenance.lineage import Lineage
from lorakiln.objects.base import Entry
from lorakiln.schemas.errors import DamagedError
from lorakiln.schemas.keys import Keys
from lorakiln.schemas.records import File, ManifestRow, StoredCorrection
from lorakiln.schemas.snapshot import Part, Snapshot, sums_of, tombstone_id, totals, vector_id
from lorakiln.store.parallel import in_parallel
from lorakiln.store.parts import embeddings_name, keywords_name, passages_name
from lorakiln.store.store import Store


class Reviser:
    """Rewrites the snapshots that hold a document, without it and all that has learned it.

    That is its adapters, its corrections, and any query encoder.
    """

    def __init__(self, store: Store, lineage: Lineage, corrections: set[StoredCorrection]) -> None:
        self._store, self._lineage, self._corrections = store, lineage, corrections
        self.snapshots = dict(lineage.versions.snapshots)
        """Lacks any older one that is damaged, so that its own files count as unneeded."""
        self._own = {(version.document, hash) for version in lineage.own for hash in version.hashes}
        self._parts: dict[tuple[Part, frozenset[str]], Part] = {}
        self._has_learned = cache(self._read_learned)

    def revised(self) -> dict[int, Snapshot]:
        """Writes and returns the revised snapshots, with no index since it copies all vectors."""
        revised = {}
        holding = {number for version in self._lineage.own for number in version.snapshots}
        for number, snapshot in list(self.snapshots.items()):
            try:
                new = self._without_passages(snapshot) if number in holding else snapshot
                if (new := self._without_additions(new)) != snapshot:
                    revised[number] = self.snapshots[number] = new
            except DamagedError:
                if number == self._lineage.versions.latest:
                    raise
                del self.snapshots[number]
        return revised

    def _is_erased(self, row: ManifestRow) -> bool:
        return (row.document, row.document_hash) in self._own

    def _without_additions(self, snapshot: Snapshot) -> Snapshot:
        changes: dict[str, File | None] = {}
        corrections = self._lineage.versions.corrections(snapshot.corrections)
        if len(kept := [c for c in corrections if c not in self._corrections]) < len(corrections):
            changes["corrections"] = self._store.corrections.put(kept)
        for name in ("query_encoder", "retrofit"):
            if (file := getattr(snapshot, name)) and self._has_learned(file):
                changes[name] = None
        return snapshot.model_copy(update=changes)

    def _read_learned(self, encoder: File) -> bool:
        traces = {*map(tombstone_id, self._lineage.documents), *(hash for _, hash in self._own)}
        with suppress(DamagedError):
            return not traces.isdisjoint(self._store.encoders.learned(encoder))
        return True

    def _without_passages(self, snapshot: Snapshot) -> Snapshot:
        own, versions = self._lineage.own, self._lineage.versions
        holding = [p for p in snapshot.parts if own.intersection(versions.in_manifest(p.manifest))]
        shared: frozenset[str] = frozenset()
        if snapshot.recipe.train.scope == "corpus":
            rows = (row for part in holding for row in self._store.parts.manifest(part.manifest))
            shared = frozenset(row.adapter_key for row in rows if self._is_erased(row))
        for number, part in enumerate(snapshot.parts):
            if (part, shared) not in self._parts and (shared or part in holding):
                self._parts[part, shared] = self._rewritten(number, part, snapshot, shared)
        parts = [self._parts.get((part, shared), part) for part in snapshot.parts]
        sums = (part.sums for part in parts)
        return snapshot.model_copy(update={"parts": parts, "index": None, **totals(sums)})

    def _rewritten(
        self, number: int, part: Part, snapshot: Snapshot, shared: frozenset[str]
    ) -> Part:
        """Leaves the other documents unbaked where their adapter has one of the `shared` keys."""
        tables, keys = self._store.parts, Keys(snapshot.recipe, snapshot.fingerprints)
        old_rows, passages = tables.manifest(part.manifest), tables.passages(part.passages)
        vector_keys, vectors = tables.embeddings(part.embeddings)
        kept = [n for n, row in enumerate(old_rows) if not self._is_erased(row)]
        rows = [replace(old_rows[n], vector_id=vector_id(number, i)) for i, n in enumerate(kept)]
        rows = [_unbaked(row, keys) if row.adapter_key in shared else row for row in rows]
        embeddings = embeddings_name(keys.embeddings(row.text_key for row in rows))
        vector_keys = [vector_keys[n] for n in kept]
        name, passages = passages_name(rows), [passages[n] for n in kept]
        return Part(
            tables.put_passages(name, passages),
            tables.put_manifest(rows),
            tables.put_embeddings(embeddings, vector_keys, [vectors[n] for n in kept]),
            sums_of(rows, snapshot.recipe.source),
            tables.put_keywords(keywords_name(name), passages),
        )


class Traces:
    """Finds the unneeded files that hold anything of a document, committed or not."""

    def __init__(self, store: Store, lineage: Lineage) -> None:
        self._store, self._lineage = store, lineage
        self._tables = lineage.versions.damaged.union(*(version.tables for version in lineage.own))

    def keep_the_rest(self) -> None:
        """Writes its tables again without it, or no later erase could find the others' work."""
        for name in self._tables:
            held, own = self._lineage.versions.in_table(name), self._lineage.own
            rest = [each for version, passages in held if version not in own for each in passages]
            if rest and not self._store.files.exists(passages_name(rest)):
                self._store.parts.put_passages(passages_name(rest), rest)

    def to_delete(self, sweep: Sweep) -> list[Entry]:
        """Returns the unneeded files that can't be shown to be another document's."""
        names = [entry.name for entry in sweep.unneeded]
        examples = (name for name in names if name.endswith("/work/examples.parquet"))
        warmups = tuple(n.removesuffix("examples.parquet") for n in examples if self._is_quoted(n))
        found = in_parallel(self._has_trace, names)
        return [
            entry
            for entry, has_trace in zip(sweep.unneeded, found, strict=True)
            if has_trace or entry.name in sweep.pending or entry.name.startswith(warmups)
        ]

    def _has_trace(self, name: str) -> bool:
        match "" if is_temporary(name) else name.partition("/")[0]:
            case "passages":
                return name in self._tables
            case "adapters":
                return self._store.adapters.text_key(name) not in self._lineage.others
            case "augmentations":
                with suppress(DamagedError):
                    augmentation = self._store.augmentations.read(PurePosixPath(name).stem)
                    return augmentation.text_key not in self._lineage.others
            case "warmups":
                return name.endswith("/questions.parquet") and self._is_quoted(name)
            case "revisions":
                return False
        return True

    def _is_quoted(self, name: str) -> bool:
        try:
            examples = self._store.warmups.examples(name)
        except DamagedError:
            return True
        own = self._lineage.passages.values()
        return any(
            self._lineage.is_quoted(f"{example.question}\n\n{example.answer}")
            or any(passage in text for text in example.texts for passage in own)
            or any(map(self._lineage.is_quoted, example.texts))
            for example in examples
        )


def _unbaked(row: ManifestRow, keys: Keys) -> ManifestRow:
    if row.state == "failed":
        return row
    return replace(row, adapter_key=keys.adapter(row.text_key), state="unbaked", adapter=None)
