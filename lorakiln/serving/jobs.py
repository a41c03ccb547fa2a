"""What a mode makes of a question and its hits, before any model is involved."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from lorakiln.models.composition import weigh
from lorakiln.schemas import asking
from lorakiln.schemas.asking import Message, Rule, Why, require_choice, require_positive
from lorakiln.schemas.config import Ask
from lorakiln.schemas.records import File, Passage, titled
from lorakiln.schemas.results import Usage

RIVAL_LOG_ODDS = 3
"""A hit that is further behind the best is no rival. It would win by error, if at all."""

FixedMode = Literal["parametric", "context", "combine", "closed-book"]


@dataclass(frozen=True)
class Hit:
    passage: Passage
    score: float
    log_odds: float
    """The score on a scale where its softmax over the hits is a belief in each."""
    adapter: File | None
    augmentation_key: str
    probe_recall: float | None
    lack: Why
    """Why it has no adapter, if it has none."""


@dataclass(frozen=True)
class Job:
    question: str
    texts: Sequence[str] = ()
    """These go in the prompt. The best comes first."""
    hits: Sequence[Hit] = ()
    """Their adapters are composed."""
    rule: Rule = asking.DEFAULT_RULE
    strength: float = 1
    history: Sequence[Message] = ()


@dataclass(frozen=True)
class Reply:
    text: str
    weights: list[float]
    """One for each of the job's hits."""
    usage: Usage
    truncated: bool = False
    overflow: str | None = None
    """Set if the prompt was too long to be answered at all."""


@dataclass(frozen=True)
class Choices:
    k: int
    rule: Rule
    combine_strength: float

    @classmethod
    def of(cls, remembered: Ask, k: int | None, rule: Rule | None) -> "Choices":
        """The caller's, or else the store's, or else lorakiln's."""
        require_positive("k", k)
        if rule is not None:
            require_choice("compose", rule, get_args(Rule))
        rule = rule or remembered.compose or asking.DEFAULT_RULE
        return cls(k or remembered.k or asking.DEFAULT_K, rule, remembered.combine_strength)

    def job(
        self, mode: FixedMode, question: str, hits: Sequence[Hit], history: Sequence[Message] = ()
    ) -> Job:
        texts = [titled(hit.passage.title, hit.passage.text) for hit in hits]
        match mode:
            case "parametric":
                return Job(question, (), hits, self.rule, history=history)
            case "context":
                return Job(question, texts, history=history)
            case "combine":
                return Job(question, texts, hits, self.rule, self.combine_strength, history)
            case "closed-book":
                return Job(question, history=history)


def weights_of(hits: Sequence[Hit], rule: Rule) -> list[float]:
    baked = iter(weigh([hit.log_odds for hit in hits if hit.adapter], rule))
    return [next(baked) if hit.adapter else 0.0 for hit in hits]


def rivals(hits: dict[int, Hit]) -> dict[int, Hit]:
    best = max((hit.log_odds for hit in hits.values()), default=0)
    return {n: hit for n, hit in hits.items() if hit.log_odds > best - RIVAL_LOG_ODDS}
