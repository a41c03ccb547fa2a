"""The records that pass between the stages of a bake."""

import re
from dataclasses import dataclass, field
from typing import Any, Literal

from lorakiln.schemas.asking import Why
from lorakiln.schemas.keys import text_key

Metadata = tuple[tuple[str, str], ...]
"""Names and values, sorted. A name may come with several values."""


def metadata_name(name: str) -> str:
    return " ".join(name.lower().split())


def metadata_value(value: Any) -> str:
    """So that 7, 7.0 and "7" are one value, and True and "true", whichever format spelled them."""
    text = " ".join(str(value).split())
    if re.fullmatch(r"-?\d+\.0", text):
        return text.removesuffix(".0")
    return text.lower() if text.lower() in ("true", "false") else text


@dataclass(frozen=True)
class Document:
    id: str
    title: str
    text: str
    origin: str
    """The file that it came from, as a path below its source."""
    place: str
    """Where a person finds it: the file's full name, and for a row its line."""
    markdown: bool = False
    metadata: Metadata = ()


@dataclass(frozen=True)
class Problem:
    """A file or row that could not be read."""

    origin: str
    message: str
    document: str | None = None
    """None when the damage hides which documents are affected. The origin may then be a folder."""


@dataclass(frozen=True, slots=True)
class Passage:
    document: str
    position: int
    title: str
    text: str

    @property
    def key(self) -> str:
        return text_key(self.title, self.text)


def titled(title: str, text: str) -> str:
    """A passage as models read it."""
    return f"{title}\n{text}" if title else text


@dataclass(frozen=True)
class Pair:
    question: str
    answer: str


@dataclass(frozen=True)
class Augmentation:
    """All that training needs to know of a passage."""

    title: str
    text: str
    rewrites: list[str]
    pairs: list[Pair]
    probes: list[Pair] = field(default_factory=list)
    """Pairs that are kept out of training."""


@dataclass(frozen=True)
class Question:
    id: str
    text: str
    answers: list[str]
    documents: list[str]
    """The ids of the documents that hold the answer, if they are known."""
    texts: list[str] = field(default_factory=list)
    """What those documents say, where the questions file has that too."""


@dataclass(frozen=True, slots=True)
class Fit:
    """How an adapter's training went."""

    pairs: int
    recall: float | None
    """The share of its pairs that it answers token for token; None if it had none."""
    loss: float
    """The mean loss of its last pass."""
    steps: int
    tokens: int
    probes: int = 0
    probe_recall: float | None = None
    """As `recall`, for its probes."""


@dataclass(frozen=True, slots=True)
class File:
    uri: str
    """Relative to the store, so that a copied store works."""
    checksum: str
    size: int


@dataclass(frozen=True)
class Damage:
    uri: str
    problem: str
    checksum: str | None
    """That of the bad bytes, so that a repair never deletes good ones. None for a missing file."""


@dataclass(frozen=True, slots=True)
class StoredAdapter:
    file: File
    fit: Fit


@dataclass(frozen=True)
class Warmup:
    """A task adapter, which lies under all passage adapters of the snapshots that name it."""

    key: str
    base: str
    """The fingerprint of its base model."""
    file: File
    examples: File
    """What it was trained on, and so must never be scored on."""


@dataclass(frozen=True)
class Example:
    """For a warm-up."""

    question: str
    answer: str
    texts: list[str]


@dataclass(frozen=True, slots=True)
class ManifestRow:
    """What a snapshot knows of one passage, apart from its text."""

    document: str
    document_hash: str
    origin: str
    position: int
    vector_id: int
    text_key: str
    augmentation_key: str
    adapter_key: str
    state: Literal["baked", "unbaked", "failed"]
    adapter: StoredAdapter | None
    error: str | None
    metadata: Metadata = ()


@dataclass(frozen=True)
class Hit:
    """A retrieved passage."""

    passage: Passage
    score: float
    log_odds: float
    """The score on a scale where its softmax over the hits is a belief in each."""
    adapter: File | None
    augmentation_key: str
    probe_recall: float | None
    why_unbaked: Why
    """Why it has no adapter, if it has none."""
