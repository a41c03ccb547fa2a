"""What the public functions return. `--json` prints these same fields."""

from dataclasses import dataclass, field
from typing import Any, Literal

from lorakiln.schemas.asking import Mode, Route, Why

Reason = Literal[
    "added", "changed", "renamed", "removed", "settings", "unbaked", "retried", "damaged"
]


@dataclass(frozen=True)
class DocumentCounts:
    added: int
    changed: int
    removed: int
    unchanged: int
    failed: int


@dataclass(frozen=True)
class PassageCounts:
    total: int
    trained: int
    reused: int
    unbaked: int
    failed: int


@dataclass(frozen=True)
class Tokens:
    generated: int
    trained: int


@dataclass(frozen=True)
class Seconds:
    augment: float
    train: float
    index: float
    total: float


@dataclass(frozen=True)
class Device:
    """Where a stage ran. If its actors differ, a field lists their values, parted by commas."""

    device: str
    """`cpu`, `cuda` or `endpoint`."""
    precision: str | None
    """Of its matrix products. An endpoint doesn't say."""
    name: str | None = None
    """The GPU's."""
    backend: str | None = None
    """The augmenter's."""

    def __str__(self) -> str:
        details = (self.name, self.precision, self.backend)
        return f"{self.device} ({', '.join(filter(None, details))})"


@dataclass(frozen=True)
class DocumentChange:
    document: str
    reason: Reason
    trained: int
    """How many passages that costs."""


@dataclass(frozen=True)
class SettingChange:
    setting: str
    before: Any
    after: Any
    redoes: list[str]


@dataclass(frozen=True)
class Forecast:
    """What a bake set out to do, and why."""

    up_to_date: bool
    documents: list[DocumentChange]
    """The costliest 1,000."""
    settings: list[SettingChange]
    needs_allow_retrain: bool
    seconds: float
    measured: bool
    """Whether `seconds` comes from this store's own bakes, or else is a guess."""


@dataclass(frozen=True)
class BakeReport:
    snapshot: int
    """The store's latest snapshot after the bake; 0 if a dry run finds none."""
    committed: bool
    documents: DocumentCounts
    passages: PassageCounts
    tokens: Tokens
    seconds: Seconds
    recall: float | None
    """How well that snapshot's adapters recall their own training pairs, from 0 to 1."""
    problems: list[str]
    probe_recall: float | None
    """How well they answer the probes, which were kept out of training."""
    plan: Forecast
    devices: dict[str, Device] = field(default_factory=dict)
    """For each stage that ran: `embed`, `index`, `augment` and `train`."""


@dataclass(frozen=True)
class VerifyReport:
    snapshot: int
    files: int
    problems: list[str]


@dataclass(frozen=True)
class RollbackReport:
    snapshot: int
    committed: bool
    restored: int


@dataclass(frozen=True)
class GcReport:
    snapshot: int
    oldest: int
    """The first snapshot that still opens."""
    files: int
    bytes: int


@dataclass(frozen=True)
class EraseReport:
    snapshot: int
    documents: list[str]
    """The id, and those that the same document had before it was renamed."""
    snapshots: int
    """How many had it."""
    files: int
    warnings: list[str]
    """Where something of it may remain."""


@dataclass(frozen=True)
class WarmupReport:
    key: str
    questions: int
    with_text: int
    """Those that were also trained with their passages in the prompt."""
    steps: int
    reused_steps: int
    """Those that an earlier run had done."""
    workers: int
    loss: float
    seconds: float


@dataclass(frozen=True)
class Source:
    document: str
    title: str
    text: str
    score: float
    """The retriever's, or the reranker's."""
    weight: float
    """What the passage's adapter counted for; 0 if it wasn't used."""
    adapter_uri: str | None
    """None while the passage is unbaked."""
    position: int = 0
    """Of the passage in its document."""
    route: Route | None = None
    reason: Why | None = None
    """Which way it went into the answer, and why. A search has neither."""


@dataclass(frozen=True)
class Citation:
    """A sentence of the store that supports an answer."""

    source: int
    """Its passage's place among the answer's sources."""
    document: str
    position: int
    sentence: str
    start: int
    end: int
    """The passage's `text[start:end]` is the sentence."""


@dataclass(frozen=True)
class Usage:
    prompt_tokens: int = 0
    """Of all attempts."""
    completion_tokens: int = 0


@dataclass(frozen=True)
class SearchResult:
    snapshot: int
    sources: list[Source]


@dataclass(frozen=True)
class Answer:
    answer: str
    abstained: bool
    mode: Mode
    snapshot: int
    sources: list[Source]
    supported: bool = False
    """Whether it has citations."""
    citations: list[Citation] = field(default_factory=list)
    truncated: bool = False
    usage: Usage = Usage()
