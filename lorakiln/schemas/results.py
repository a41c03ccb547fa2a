"""What the public functions return. `--json` prints these same fields."""

from dataclasses import dataclass

from lorakiln.schemas.asking import Mode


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


@dataclass
class Tokens:
    generated: int = 0
    trained: int = 0


@dataclass
class Seconds:
    augment: float = 0
    train: float = 0
    index: float = 0
    total: float = 0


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
    probe_recall: float | None = None
    """How well they answer the probes, which were kept out of training."""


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
    """The cosine between the question's embedding and the passage's, or its BM25 score."""
    weight: float
    """What the passage's adapter counted for; 0 if it wasn't used."""
    adapter_uri: str | None
    """None while the passage is unbaked."""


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
