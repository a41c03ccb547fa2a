"""Defines the records that pass between the stages of a bake."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from lorakiln.schemas.asking import PassageKind, Staleness, Why
from lorakiln.schemas.keys import text_key

Metadata = tuple[tuple[str, str], ...]
"""Holds sorted pairs of a name and a value. A name may come with several values."""

CORRECTION_ID = "correction:"
"""Starts the id of a correction, which is cited as if it were a document."""
NOT_STATED = "Not stated"
"""Answers a pair whose question only looks as if its passage answered it."""
_SUFFIX = re.compile(
    r"\.(?:[a-z]{2,4}|markdown|xhtml|jsonl|ndjson|parquet)(?:\.gz)?(?:/[0-9a-f]{16})?(?=/|$)",
    re.IGNORECASE,
)
"""Matches a file's suffix, with the hash that follows it in the id of a row that had none."""
_WORD = re.compile(r"[^\W_]+")


def metadata_name(name: str) -> str:
    return " ".join(name.lower().split())


def metadata_value(value: Any) -> str:
    """Normalizes a value, so that 7, 7.0 and "7" are equal, and so are True and "true"."""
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
    """Names the file that it came from, as a path below its source."""
    place: str
    """Says where a person finds it: the file's full name, and for a row its line."""
    markdown: bool = False
    metadata: Metadata = ()
    table_headers: frozenset[str] = frozenset()
    """Has the lines that name a table's columns, though no rule follows them."""
    markup: bool = False
    """Says that it was written as Markdown, so that what looks like a link or comment is one."""


@dataclass(frozen=True)
class Problem:
    """Describes a file or row that could not be read."""

    origin: str
    message: str
    document: str | None = None
    """Is None if the damage hides which documents are affected. The origin may then be a folder."""


@dataclass(frozen=True, slots=True)
class Passage:
    document: str
    position: int
    title: str
    text: str
    kind: PassageKind = "text"

    @property
    def key(self) -> str:
        return text_key(self.title, self.text, self.kind)

    @property
    def titled(self) -> str:
        """Returns the passage as models read it."""
        return titled(f"Q: {self.title}" if self.kind == "pair" else self.title, self.text)

    @property
    def about(self) -> str:
        """Says what it is about: its folders, file name and title, as `people > Ida Voss > Leave`.

        It leaves out a name that the title repeats, and a row's id that only adds a number.
        """
        said = set(_WORD.findall(self.title.casefold()))
        is_file = _SUFFIX.search(self.document)

        def is_new(name: str) -> bool:
            own = _WORD.findall(name.casefold())
            return not said.issuperset(word for word in own if is_file or not word.isdigit())

        names = filter(is_new, names_in(self.document)) if self.kind == "text" else ()
        return " > ".join(filter(None, (*names, self.title)))


def names_in(path: str) -> list[str]:
    """Returns the names in a file's path or a document's id, without any suffix."""
    return _SUFFIX.sub("", path.removeprefix("@")).replace("_", " ").split("/")


def titled(title: str, text: str) -> str:
    """Puts a title above its text."""
    return f"{title}\n{text}" if title else text


@dataclass(frozen=True)
class Pair:
    question: str
    answer: str


@dataclass(frozen=True)
class Augmentation:
    """Holds all that training needs to know of a passage."""

    title: str
    text: str
    rewrites: list[str]
    pairs: list[Pair]
    probes: list[Pair] = field(default_factory=list)
    """Holds the pairs that are kept out of training."""
    kind: PassageKind = "text"

    @property
    def text_key(self) -> str:
        return text_key(self.title, self.text, self.kind)


@dataclass(frozen=True)
class SeenRows:
    """Records, in hashes alone, which text a file's rows for one passage were first used with."""

    address: str
    text_key: str
    rows: list[str]


@dataclass(frozen=True)
class Question:
    id: str
    text: str
    answers: list[str]
    documents: list[str]
    """Lists the ids of the documents that hold the answer, if they are known."""
    texts: list[str] = field(default_factory=list)
    """Holds what those documents say, where the questions file has that too."""


@dataclass(frozen=True, slots=True)
class Fit:
    """Records how an adapter's training went."""

    pairs: int
    recall: float | None
    """Gives the share of its pairs that it answers token for token, or None if it has none."""
    loss: float
    """Gives the mean loss of its last epoch."""
    steps: int
    tokens: int
    probes: int = 0
    probe_recall: float | None = None
    """Gives the share of its probes that it answers token for token."""


@dataclass(frozen=True, slots=True)
class File:
    uri: str
    """Is a path relative to the store, so that a copied store works."""
    checksum: str
    size: int


@dataclass(frozen=True)
class Damage:
    uri: str
    problem: str
    checksum: str | None
    """Identifies the bad bytes, so a repair never deletes good ones. A missing file has None."""


@dataclass(frozen=True, slots=True)
class StoredAdapter:
    file: File
    fit: Fit


@dataclass(frozen=True)
class Warmup:
    """Names a task adapter that is added under all passage adapters of a snapshot."""

    key: str
    base: str
    """Gives the fingerprint of its base model."""
    file: File
    examples: File
    """Holds the questions that it was trained on, and so must never be scored on."""


@dataclass(frozen=True)
class StoredCorrection:
    """Holds an operator's answer to a question, and names the adapter that has learned it."""

    id: str
    question: str
    answer: str
    document: str | None
    document_hash: str | None
    """Says which version of the document the operator corrected."""
    created: str
    adapter: File | None
    base: str
    """Gives the `Fingerprints.warmed_up` of the model that the adapter is for."""

    def is_apart_from(self, document: str | None) -> bool:
        """Says whether it is for another document, so that a filter can tell the two apart."""
        return bool(self.document and document and self.document != document)

    def staleness(self, versions: Mapping[str, str]) -> Staleness | None:
        """Says what has become of its document, given the hashes of today's documents."""
        if self.document is None or versions.get(self.document) == self.document_hash:
            return None
        return "changed" if self.document in versions else "removed"


@dataclass(frozen=True)
class Example:
    """Holds one training example of a warm-up."""

    question: str
    answer: str
    texts: list[str]


@dataclass(frozen=True, slots=True)
class ManifestRow:
    """Holds what a snapshot knows of one passage, apart from its text."""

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
    imported: bool = False
    """Says that its pairs came from a file, and not from the augmenter."""


@dataclass(frozen=True)
class Hit:
    passage: Passage
    score: float
    log_odds: float
    """Gives the score as a logit, so that a softmax over the hits is each one's probability."""
    adapter: File | None
    augmentation_key: str
    probe_recall: float | None
    why_unbaked: Why
    """Says why it has no adapter, if it has none."""
