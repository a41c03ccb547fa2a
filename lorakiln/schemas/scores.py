"""What `eval` and `inspect` find. Scores are percentages, and `--json` prints these fields."""

from dataclasses import dataclass

from lorakiln.schemas.asking import Route, Rule, Why
from lorakiln.schemas.records import Fit, Question
from lorakiln.schemas.results import Citation


@dataclass(frozen=True)
class Estimate:
    mean: float
    low: float
    high: float
    """The ends of the 95% bootstrap interval, over questions."""


@dataclass(frozen=True)
class Difference(Estimate):
    p_value: float


@dataclass(frozen=True)
class ModeScores:
    exact_match: Estimate
    f1: Estimate
    contains: Estimate
    prompt_tokens: float
    """The mean."""
    latency: float
    """The median seconds for a question that is asked alone, retrieval and loading included."""
    seconds_per_question: float
    """The same in batches."""
    abstained: float
    supported: float
    cites_gold: float | None
    """Of the answers that contain a gold one, those that cite a gold document."""


@dataclass(frozen=True)
class Comparison:
    mode: str
    baseline: str
    f1: Difference
    contains: Difference
    f1_ratio: Estimate | None
    contains_ratio: Estimate | None


@dataclass(frozen=True)
class Retrieval:
    questions: int
    """Those that name their documents."""
    recall_at_1: Estimate
    recall_at_k: Estimate


@dataclass(frozen=True)
class Payback:
    """After how many questions `parametric` has saved, against `context`, what baking cost."""

    bake_seconds: float | None
    seconds_saved: float
    questions_by_seconds: int | None
    """None if it never does, or the bake's time is unknown."""
    trained_tokens: int
    tokens_saved: float
    questions_by_tokens: int | None


@dataclass(frozen=True)
class Used:
    """A passage that went into an answer."""

    document: str
    position: int
    score: float
    weight: float
    route: Route
    reason: Why


@dataclass(frozen=True)
class Prediction:
    id: str
    mode: str
    answer: str
    exact_match: bool
    f1: float
    contains: bool
    prompt_tokens: int
    sources: list[Used]
    abstained: bool
    citations: list[Citation]


@dataclass(frozen=True)
class Evaluation:
    snapshot: int
    probes: bool
    """Whether the questions are the store's own probes."""
    k: int
    compose: Rule
    modes: dict[str, ModeScores]
    comparisons: list[Comparison]
    retrieval: Retrieval | None
    payback: Payback | None
    questions: list[Question]
    predictions: list[Prediction]
    """`--json` gives only the number of questions, and leaves these to `--predictions`."""


@dataclass(frozen=True)
class Recollection:
    question: str
    answer: str
    reply: str | None
    """What the passage's adapter says; None if it has none."""
    recalled: bool


@dataclass(frozen=True)
class InspectedPassage:
    position: int
    title: str
    text: str
    state: str
    error: str | None
    adapter_uri: str | None
    fit: Fit | None
    rewrites: list[str]
    pairs: list[Recollection]
    probes: list[Recollection]
