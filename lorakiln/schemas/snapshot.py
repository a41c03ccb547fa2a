"""The commit record: one immutable, complete state of a store. It holds no corpus text."""

from dataclasses import dataclass
from datetime import datetime

from pydantic import BaseModel, ConfigDict

from lorakiln.schemas.config import Recipe
from lorakiln.schemas.keys import Fingerprints
from lorakiln.schemas.records import File, Warmup

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Part:
    """Some of the documents. Row i of each of the three files is about the same passage."""

    passages: File
    manifest: File
    embeddings: File


class Snapshot(BaseModel):
    model_config = ConfigDict(frozen=True)

    format_version: int = FORMAT_VERSION
    number: int
    commit_id: str
    """Random, so that a writer can recognise its own record after a time-out."""
    created: datetime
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
    """None when there are no passages."""
    probe_recall: float | None = None
    """The share of all probes that their own adapters answer."""
    bake_seconds: float | None = None
    """Spent on augmenting and training by the bakes that committed, up to this one."""
    warmup: Warmup | None = None

    def files(self) -> list[File]:
        """All that the record names. Its manifests name the adapters."""
        tables = [file for p in self.parts for file in (p.passages, p.manifest, p.embeddings)]
        warmup = [self.warmup.file, self.warmup.examples] if self.warmup else []
        return [*tables, *warmup, *([self.index] if self.index else [])]


def vector_id(part: int, row: int) -> int:
    """The index names a passage by its place in the manifests, which makes them its row map."""
    return part << 32 | row


def part_and_row(vector_id: int) -> tuple[int, int]:
    return divmod(vector_id, 1 << 32)
