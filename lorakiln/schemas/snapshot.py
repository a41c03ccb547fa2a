"""The commit record: one immutable, complete state of a store. It holds no corpus text."""

import uuid
import zlib
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from lorakiln.schemas.config import Recipe
from lorakiln.schemas.keys import Fingerprints, digest
from lorakiln.schemas.records import File, Warmup
from lorakiln.schemas.totals import Sums

FORMAT_VERSION = 1

Operation = Literal["bake", "rollback", "gc", "erase"]


@dataclass(frozen=True)
class Part:
    """Some of the documents. Row i of each of the files is about the same passage."""

    passages: File
    manifest: File
    embeddings: File
    sums: Sums | None = None
    keywords: File | None = None
    """Without it, readers count the words of `passages`."""


@dataclass(frozen=True)
class Tombstone:
    """Keeps an erased document from coming back, under its id or under another."""

    id: str
    """A hash, since an id can itself be a person's name."""
    versions: list[str]
    """The document hashes of its versions, but for those that another document had too."""


def tombstone_id(document: str) -> str:
    return digest("tombstone", document)


@dataclass(frozen=True)
class Pace:
    """Seconds for 1,000 characters of passages, in the last bake that did that stage."""

    augment: float | None = None
    train: float | None = None


class Snapshot(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    format_version: int = FORMAT_VERSION
    number: int
    commit_id: str = Field(default_factory=lambda: uuid.uuid4().hex)
    """Random, so that a writer can recognise its own record after a time-out."""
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
    """The mean, over adapters that have pairs, of the share of them that each recalls."""
    parts: list[Part]
    index: File | None
    """None when there are no passages, and in an older snapshot that an erase has revised."""
    probe_recall: float | None = None
    """The share of all probes that their own adapters answer."""
    bake_seconds: float | None = None
    """Spent on augmenting and training by the bakes that committed, up to this one."""
    warmup: Warmup | None = None
    pace: Pace = Pace()
    oldest: int = 1
    """Snapshots before this one have expired. Each record hands on this and the fields below."""
    tombstones: list[Tombstone] = []
    revisions: File | None = None
    """Holds records that stand in for older ones, which named an erased document's files."""

    def following(self, operation: Operation, **changes: Any) -> Self:
        """The next record, which differs from this one only in `changes`."""
        renewed = ("format_version", "commit_id", "created")
        fields = {name: value for name, value in self if name not in renewed}
        fields |= {"number": self.number + 1, "operation": operation}
        return self.model_validate(fields | changes)

    def files(self) -> list[File]:
        """All that the record names. Its manifests name the adapters."""
        tables = [file for p in self.parts for file in (p.passages, p.manifest, p.embeddings)]
        warmup = [self.warmup.file, self.warmup.examples] if self.warmup else []
        optional = [*(part.keywords for part in self.parts), self.index, self.revisions]
        return [*tables, *warmup, *filter(None, optional)]


def part_number(document: str, parts: int) -> int:
    """A document's part follows from its id, so a small change reads and rewrites few parts."""
    return zlib.crc32(document.encode(errors="replace")) % parts


def vector_id(part: int, row: int) -> int:
    """The index names a passage by its place in the manifests, which makes them its row map."""
    return part << 32 | row


def part_and_row(vector_id: int) -> tuple[int, int]:
    return divmod(vector_id, 1 << 32)
