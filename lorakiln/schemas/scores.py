"""Defines what `eval` and `inspect` return and `--json` prints. Scores are percentages."""

from dataclasses import dataclass

from lorakiln.schemas.asking import Route, Rule, Why
from lorakiln.schemas.records import Fit, Question
from lorakiln.schemas.results import Citation, Numbered


@dataclass(frozen=True)
class Estimate:
    mean: float
    low: float
    high: float
    """`low` and `high` bound the 95% bootstrap interval, over questions."""


@dataclass(frozen=True)
class Difference(Estimate):
    p_value: float


@dataclass(frozen=True)
class Coverage:
    """Says how many answers are right, of that share which has the highest confidence."""

    coverage: float
    accuracy: float
    min_confidence: float


@dataclass(frozen=True)
class Grades:
    correct: bool
    faithful: bool
    relevant: bool


@dataclass(frozen=True)
class JudgeScores:
    answers: int
    """Counts the answers that the judge graded."""
    correct: float
    faithful: float
    relevant: float


@dataclass(frozen=True)
class ModeScores:
    """Scores a mode. Only `declined`, `coverage`, `judge` and costs count the unanswerable."""

    exact_match: Estimate
    f1: Estimate
    contains: Estimate
    prompt_tokens: float
    """Gives the mean length of a question's prompt."""
    latency: float
    """Gives the median seconds of a question asked alone, retrieval and loading included."""
    seconds_per_question: float
    """Gives the seconds that a question takes in a batch."""
    cpu_seconds: float
    """Gives this process's CPU time for a question in a batch, with retrieval and no loading."""
    abstained: float
    supported: float
    cites_gold: float | None
    """Gives the share that cite a gold document, of the answers that contain a gold answer."""
    right_if_supported: float | None
    by_adapter: float
    """Gives the share of the questions for which no stored text was read."""
    right_if_by_adapter: float | None
    declined: float | None
    """Gives the share of unanswerable questions that got an abstention, or no support."""
    coverage: list[Coverage]
    faithfulness: float | None
    answer_relevance: float | None
    context_precision: float
    context_recall: float
    judge: JudgeScores | None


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
    """Counts the questions that name their documents."""
    recall_at_1: Estimate
    recall_at_k: Estimate


@dataclass(frozen=True)
class Payback:
    """Says after how many questions `parametric` has saved, against `context`, what baking cost."""

    bake_seconds: float | None
    seconds_saved: float
    questions_by_seconds: int | None
    """Is None if the bake never pays back, or its time is unknown."""
    trained_tokens: int
    tokens_saved: float
    questions_by_tokens: int | None


@dataclass(frozen=True)
class Repayment:
    """Says after how many questions a mode has saved, against `reader`, the time of baking."""

    seconds_saved: float
    """Is by the clock, as the bake's time is, and 0 if no adapter answered."""
    questions: int | None
    """Is None if nothing is saved, or the bake's time is unknown."""


@dataclass(frozen=True)
class Used:
    """Describes a passage that went into an answer."""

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
    confidence: float
    supported: bool
    faithfulness: float
    answer_relevance: float
    context_precision: float
    context_recall: float
    grades: Grades | None


@dataclass(frozen=True)
class Evaluation:
    snapshot: int
    probes: bool
    """Says whether the questions are the store's own probes."""
    k: int
    compose: Rule
    modes: dict[str, ModeScores]
    comparisons: list[Comparison]
    retrieval: Retrieval | None
    payback: Payback | None
    bake_seconds: float | None
    """Gives the time of augmenting and training in the store's bakes, if that is recorded."""
    repayment: dict[str, Repayment]
    """Has `auto` and `parametric`, if they and `reader` were run."""
    questions: list[Question]
    predictions: list[Prediction]
    """`--json` gives only the number of questions, and leaves these to `--predictions`."""


@dataclass(frozen=True)
class InspectedPair:
    question: str
    answer: str
    reply: str | None
    """Holds the answer of the passage's adapter, or None if it has no adapter."""
    recalled: bool


@dataclass(frozen=True)
class InspectedPassage(Numbered):
    position: int
    title: str
    text: str
    state: str
    error: str | None
    adapter_uri: str | None
    fit: Fit | None
    rewrites: list[str]
    pairs: list[InspectedPair]
    probes: list[InspectedPair]
