"""Defines the commit record: one immutable, complete state of a store, with no corpus text."""

import uuid
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass
from datetime import UTC, datetime
from typing import Any, Literal, Self, TypedDict

from pydantic import BaseModel, ConfigDict, Field

from lorakiln.schemas.config import Reading, Recipe
from lorakiln.schemas.keys import Fingerprints, digest
from lorakiln.schemas.records import File, ManifestRow, Warmup

FORMAT_VERSION = 2
ADAPTER_NAME = "lorakiln-[0-9a-f]{32}"
"""Matches what `Snapshot.adapter_name` returns."""

Operation = Literal["bake", "rollback", "gc", "erase", "correct", "tune-retriever", "retrofit"]


@dataclass(frozen=True)
class Sums:
    """Holds one part's counts, so that a refresh needn't read the parts that it doesn't change."""

    documents: int = 0
    passages: int = 0
    baked: int = 0
    failed: int = 0
    waiting: int = 0
    """Counts the passages that are unbaked, and not marked as never to be baked."""
    adapter_bytes: int = 0
    with_pairs: int = 0
    recall: float = 0
    """Sums the recall of the adapters that have pairs."""
    probes: int = 0
    answered: int = 0


class Totals(TypedDict):
    documents: int
    passages: int
    baked: int
    failed: int
    adapter_bytes: int
    recall: float | None
    probe_recall: float | None


def sums_of(rows: Sequence[ManifestRow], reading: Reading) -> Sums:
    states = Counter(row.state for row in rows)
    adapters = dict.fromkeys(row.adapter for row in rows if row.adapter)
    fits = [adapter.fit for adapter in adapters]
    recalls = [fit.recall for fit in fits if fit.recall is not None]
    return Sums(
        documents=sum(row.position == 0 for row in rows),
        passages=len(rows),
        baked=states["baked"],
        failed=states["failed"],
        waiting=sum(row.state == "unbaked" and reading.bakes(row.document) for row in rows),
        adapter_bytes=sum(adapter.file.size for adapter in adapters),
        with_pairs=len(recalls),
        recall=sum(recalls),
        probes=sum(fit.probes for fit in fits),
        answered=sum(round(fit.probes * (fit.probe_recall or 0)) for fit in fits),
    )


def added(parts: Iterable[Sums]) -> Sums:
    return Sums(*map(sum, zip(*map(astuple, parts), strict=True)))


def totals(parts: Iterable[Sums]) -> Totals:
    """Adds up the parts' figures. An adapter that two parts share counts twice."""
    whole = added(parts)
    return Totals(
        documents=whole.documents,
        passages=whole.passages,
        baked=whole.baked,
        failed=whole.failed,
        adapter_bytes=whole.adapter_bytes,
        recall=whole.recall / whole.with_pairs if whole.with_pairs else None,
        probe_recall=whole.answered / whole.probes if whole.probes else None,
    )


@dataclass(frozen=True)
class Part:
    """Names the files of one shard of the documents. Row i of each is about the same passage."""

    passages: File
    manifest: File
    embeddings: File
    sums: Sums
    keywords: File
    """Holds the word counts for BM25."""


@dataclass(frozen=True)
class Tombstone:
    """Keeps an erased document from coming back, under its id or under another."""

    id: str
    """Is a hash of the document's id, which can itself be a person's name."""
    versions: list[str]
    """Lists the hashes of its versions, except those that another document had too, and of the id
    that it last had."""


@dataclass(frozen=True)
class Sketch:
    """Recognises near copies of a text. `corpus/shingles.py` makes and reads it."""

    bands: str
    probes: str


@dataclass(frozen=True)
class Marks:
    """Holds what an erase leaves for later bakes and erases, besides the tombstone: only hashes."""

    id: str
    sketches: list[Sketch]
    suspects: dict[str, str]
    """Says why each thing that it didn't delete may hold the text."""
    left: list[str]
    """Lists the names that the user has accepted."""


@dataclass(frozen=True)
class KnownLog:
    uri: str
    store: str
    """Hashes the URI that the store had when it was given this question log."""


def tombstone_id(document: str) -> str:
    return digest("tombstone", document)


def erased_hashes(tombstones: Iterable[Tombstone]) -> frozenset[str]:
    """Returns the hashes of the erased ids, and of their versions."""
    return frozenset(hash for each in tombstones for hash in (each.id, *each.versions))


def passages_version(text_keys: Iterable[str]) -> str:
    """Hashes a version by its passages, which is all that uncommitted work records of it."""
    return digest("version", list(text_keys))


@dataclass(frozen=True)
class Pace:
    """Records each stage's seconds per 1,000 characters, in the last bake that ran that stage."""

    augment: float | None = None
    train: float | None = None


class Snapshot(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    format_version: int = FORMAT_VERSION
    number: int
    commit_id: str = Field(default_factory=lambda: uuid.uuid4().hex)
    """Is random, so that a writer can recognise its own record after a timeout."""
    created: datetime = Field(default_factory=lambda: datetime.now(UTC))
    operation: Operation = "bake"
    recipe: Recipe
    fingerprints: Fingerprints
    documents: int
    passages: int
    baked: int
    failed: int
    adapter_bytes: int
    recall: float | None
    """Gives the mean recall of the adapters that have pairs."""
    parts: list[Part]
    index: File | None
    """Is None when there are no passages, and in an older snapshot that an erase has revised."""
    probe_recall: float | None = None
    """Gives the share of all probes that their own adapters answer."""
    bake_seconds: float | None = None
    """Sums the time that the committed bakes have spent on augmenting and training."""
    warmup: Warmup | None = None
    pace: Pace = Pace()
    oldest: int = 1
    """Numbers the first snapshot that gc kept. Each record inherits this and the fields below."""
    tombstones: list[Tombstone] = []
    revisions: File | None = None
    """Holds records that replace older ones, which named an erased document's files."""
    corrections: File | None = None
    """Lists the corrections, and names their adapters."""
    query_encoder: File | None = None
    """Holds an adapter for the embedder, which applies to questions alone."""
    retrofit: File | None = None
    """Holds the weights that the mode `retro` adds to the base."""

    def has(self, **fields: Any) -> bool:
        """Says whether each of the fields has the given value."""
        return all(getattr(self, name) == value for name, value in fields.items())

    def following(self, operation: Operation, **changes: Any) -> Self:
        """Returns the next record, which differs from this one only in `changes`."""
        renewed = ("commit_id", "created")
        fields = {name: value for name, value in self if name not in renewed}
        fields |= {"number": self.number + 1, "operation": operation}
        return self.model_validate(fields | changes)

    def adapter_name(self, file: File) -> str:
        """Names an adapter by all that is in its PEFT folder, since engines cache by name."""
        base, warmup = self.recipe.base, self.warmup and self.warmup.file.checksum
        content = digest(self.fingerprints.base, base.model, base.revision, warmup, file.checksum)
        return f"lorakiln-{content}"

    def files(self) -> list[File]:
        """Returns every file that the record names. Its tables name the adapters."""
        files: list[File | None] = [self.index, self.revisions]
        files += [self.corrections, self.query_encoder, self.retrofit]
        for part in self.parts:
            files += [part.passages, part.manifest, part.embeddings, part.keywords]
        if self.warmup:
            files += [self.warmup.file, self.warmup.examples]
        return list(filter(None, files))


def part_number(document: str, parts: int) -> int:
    """Hashes a document's id to its part, so that a small change reads and rewrites few parts."""
    return zlib.crc32(document.encode(errors="replace")) % parts


def vector_id(part: int, row: int) -> int:
    """Returns a passage's id in the index, which encodes its place in the manifests."""
    return part << 32 | row


def part_and_row(vector_id: int) -> tuple[int, int]:
    return divmod(vector_id, 1 << 32)
