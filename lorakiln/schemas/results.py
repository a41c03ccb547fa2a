"""Defines what the public functions return. `--json` prints these same fields."""

from dataclasses import dataclass, field
from typing import Any, Literal

from lorakiln.schemas.asking import Doubt, Mode, PassageKind, Route, Staleness, Why

Reason = Literal[
    "added",
    "changed",
    "renamed",
    "removed",
    "settings",
    "unbaked",
    "retried",
    "damaged",
    "shared",
    "reread",
    "pairs",
]
"""`shared` means that the document is as it was, but not all else that its adapter learned.
`reread` means that its text is as it was, but now gives other passages, as after an upgrade.
`pairs` means that its imported pairs are new, edited or dropped."""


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
    """Says where a stage ran. If its actors differ, a field lists their values with commas."""

    device: str
    """Is `cpu`, `cuda` or `endpoint`."""
    precision: str | None
    """Gives the precision of its matrix products, which an endpoint doesn't report."""
    name: str | None = None
    """Names the GPU."""
    backend: str | None = None
    """Names the augmenter's back end, or what speeds up training, such as `CUDA graphs`."""
    fallback: str | None = None
    """Says which of the usual ways don't apply to the base model, and what is done instead."""

    def __str__(self) -> str:
        details = (self.name, self.precision, self.backend)
        return f"{self.device} ({', '.join(filter(None, details))})"


@dataclass(frozen=True)
class DocumentChange:
    document: str
    reason: Reason
    trained: int
    """The change costs training this many passages."""


@dataclass(frozen=True)
class SettingChange:
    setting: str
    before: Any
    after: Any
    redoes: list[str]


@dataclass(frozen=True)
class AugmentTokens:
    prompt: int = 0
    completion: int = 0


@dataclass(frozen=True)
class Forecast:
    """Says what a bake set out to do, and why."""

    up_to_date: bool
    documents: list[DocumentChange]
    """Lists the 1,000 costliest changes."""
    settings: list[SettingChange]
    needs_allow_retrain: bool
    seconds: float
    measured: bool
    """Says whether `seconds` comes from this store's own bakes, or else is a guess."""
    tokens: AugmentTokens = AugmentTokens()
    """Estimates what the augmenter will read and write, apart from any thinking."""


@dataclass(frozen=True)
class BakeReport:
    snapshot: int
    """Gives the store's latest snapshot after the bake; 0 if a dry run finds none."""
    committed: bool
    documents: DocumentCounts
    passages: PassageCounts
    tokens: Tokens
    seconds: Seconds
    recall: float | None
    """Says how well that snapshot's adapters recall their own training pairs, from 0 to 1."""
    problems: list[str]
    probe_recall: float | None
    """Says how well they answer the probes, which were kept out of training."""
    plan: Forecast
    devices: dict[str, Device] = field(default_factory=dict)
    """Says where each stage ran, of `embed`, `index`, `augment` and `train`."""
    stale: int = 0
    """Counts the documents that are served as they were, because their files can't be read."""


@dataclass(frozen=True)
class VerifyReport:
    snapshot: int
    files: int
    problems: list[str]


@dataclass(frozen=True)
class Relabelled:
    """Describes a document whose metadata a rollback changes, which filters may go by."""

    document: str
    before: dict[str, list[str]]
    after: dict[str, list[str]]


@dataclass(frozen=True)
class RollbackReport:
    snapshot: int
    committed: bool
    restored: int
    kept_corrections: list[str] = field(default_factory=list)
    dropped_corrections: list[str] = field(default_factory=list)
    """These two list the corrections that were made or replaced since."""
    returned_corrections: list[str] = field(default_factory=list)
    returned_documents: list[str] = field(default_factory=list)
    """These two list what had been removed since, and is back."""
    relabelled: list[Relabelled] = field(default_factory=list)


@dataclass(frozen=True)
class GcReport:
    snapshot: int
    oldest: int
    """This is the first snapshot that still opens."""
    files: int
    bytes: int


@dataclass(frozen=True)
class Remnant:
    """Describes something that may still hold an erased text."""

    name: str
    """Gives a document's or correction's id, `warm-up`, or a URI. `leave` takes it."""
    reason: str


@dataclass(frozen=True)
class EraseReport:
    snapshot: int
    documents: list[str]
    """Lists the id, and those that the same document had before or after."""
    snapshots: int
    """This many snapshots had the document."""
    files: int
    warnings: list[str]
    """Says what else has gone with it, and what was left as the user asked."""
    log_rows: int = 0
    """This many rows were removed from the question log, besides those that a server removed."""
    remains: list[Remnant] = field(default_factory=list)
    """Is empty, except in the report of an `IncompleteError`."""


@dataclass(frozen=True)
class WarmupReport:
    key: str
    questions: int
    with_text: int
    """This many questions were also trained with their passages in the prompt."""
    steps: int
    reused_steps: int
    """An earlier run had done this many of the steps."""
    workers: int
    loss: float
    seconds: float


@dataclass(frozen=True)
class Correction:
    id: str
    question: str
    answer: str
    document: str | None
    created: str
    stale: Staleness | None
    """Says what has become of its document since it was made, if anything has."""


@dataclass(frozen=True)
class CorrectionReport:
    snapshot: int
    committed: bool
    corrections: list[Correction]
    """Lists those that were given, or removed."""
    trained: int
    seconds: float


@dataclass(frozen=True)
class Recall:
    """Gives the share of held-out questions whose own passage comes first."""

    before: float
    after: float


@dataclass(frozen=True)
class TuningReport:
    snapshot: int
    committed: bool
    questions: int
    held_out: int
    recall: dict[str, Recall]
    """Has `dense` and `hybrid`."""
    seconds: float


@dataclass(frozen=True)
class RetrofitReport:
    snapshot: int
    committed: bool
    steps: int
    seconds: float


@dataclass(frozen=True)
class Numbered:
    """Gives a record that has a `position` the number by which people are shown its passage."""

    passage: int = field(init=False)
    """Counts a document's passages from 1, as the commands, the page and footnotes do."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "passage", vars(self)["position"] + 1)


@dataclass(frozen=True)
class Source(Numbered):
    document: str
    title: str
    text: str
    score: float
    """The score is the retriever's, or the reranker's if there is one."""
    weight: float
    """Gives its adapter's weight, or 0 if it is unused or an earlier source's."""
    adapter_uri: str | None
    """Is None while the passage is unbaked."""
    position: int = 0
    """Gives the passage's index in its document."""
    route: Route | None = None
    reason: Why | None = None
    """`route` and `reason` say how the passage was used, and why. A search has neither."""
    kind: PassageKind = "text"
    adapter_name: str | None = None
    """Names its adapter in a catalog, and to vLLM."""


@dataclass(frozen=True)
class Citation(Numbered):
    """Points to a sentence of the store that supports an answer."""

    source: int
    """Gives its passage's index among the answer's sources."""
    document: str
    position: int
    sentence: str
    start: int
    end: int
    """The passage's `text[start:end]` is the sentence."""


@dataclass(frozen=True)
class Usage:
    prompt_tokens: int = 0
    """Counts the prompts of all attempts."""
    completion_tokens: int = 0


@dataclass(frozen=True)
class SearchResult:
    snapshot: int
    sources: list[Source]


@dataclass(frozen=True)
class Hop:
    """Describes one retrieval of an answer that took several."""

    query: str
    answer: str
    sources: list[int]
    """Gives the indexes, among the answer's sources, of the passages that it used."""


@dataclass(frozen=True)
class Answer:
    answer: str
    abstained: bool
    mode: Mode
    snapshot: int
    sources: list[Source]
    supported: bool = False
    """Says whether the answer has citations."""
    citations: list[Citation] = field(default_factory=list)
    truncated: bool = False
    usage: Usage = Usage()
    confidence: float = 0
    """Estimates the probability that the answer is right. It is calibrated only with a reader."""
    hops: list[Hop] = field(default_factory=list)
    """Is empty unless the answer retrieved more than once."""
    disagreement: bool = False
    """Says whether two passages answer differently, in which case the answer has both."""
    standalone_question: str | None = None
    """Gives a follow-up as it was understood, with its pronoun replaced."""
    small_talk: bool = False
    """Says that the message was only a greeting or thanks, for which nothing was searched."""
    doubt: Doubt | None = None
    """Says how the text shows doubt: `guess` ends in "(unsure)", and `nearest` only quotes."""
