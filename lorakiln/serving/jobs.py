"""What a mode makes of a question and its hits, before any model is involved."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

from lorakiln.models.composition import weigh
from lorakiln.schemas.asking import DEFAULT_K, DEFAULT_RULE, Mode, Rule
from lorakiln.schemas.config import Ask
from lorakiln.schemas.errors import ConfigError, InputError
from lorakiln.schemas.records import File, Passage, titled


@dataclass(frozen=True)
class Hit:
    passage: Passage
    score: float
    log_odds: float
    """The score on a scale where its softmax over the hits is a belief in each."""
    adapter: File | None
    augmentation_key: str


@dataclass(frozen=True)
class Job:
    question: str
    texts: Sequence[str] = ()
    """These go in the prompt. The best comes first."""
    hits: Sequence[Hit] = ()
    """Their adapters are composed."""
    rule: Rule = DEFAULT_RULE
    strength: float = 1


@dataclass(frozen=True)
class Reply:
    text: str
    weights: list[float]
    """One for each of the job's hits."""
    prompt_tokens: int


@dataclass(frozen=True)
class Choices:
    k: int
    rule: Rule
    combine_strength: float

    @classmethod
    def of(cls, remembered: Ask, k: int | None, rule: Rule | None) -> "Choices":
        """The caller's, or else the store's, or else lorakiln's."""
        if k is not None and k < 1:
            raise ConfigError(f"k must be 1 or more, not {k}")
        if rule is not None:
            require_choice("compose", rule, get_args(Rule))
        rule = rule or remembered.compose or DEFAULT_RULE
        return cls(k or remembered.k or DEFAULT_K, rule, remembered.combine_strength)

    def job(self, mode: Mode, question: str, hits: Sequence[Hit]) -> Job:
        texts = [titled(hit.passage.title, hit.passage.text) for hit in hits]
        match mode:
            case "parametric":
                return Job(question, (), hits, self.rule)
            case "context":
                return Job(question, texts)
            case "combine":
                return Job(question, texts, hits, self.rule, self.combine_strength)
            case "closed-book":
                return Job(question)


def weights_of(hits: Sequence[Hit], rule: Rule) -> list[float]:
    baked = iter(weigh([hit.log_odds for hit in hits if hit.adapter], rule))
    return [next(baked) if hit.adapter else 0.0 for hit in hits]


def require_question(question: str) -> None:
    if not question.strip():
        raise InputError("the question is empty")
    try:
        question.encode()
    except UnicodeEncodeError:
        raise InputError("the question is not valid UTF-8") from None


def require_max_tokens(max_tokens: int) -> None:
    if max_tokens < 1:
        raise ConfigError(f"max_tokens must be 1 or more, not {max_tokens}")


def require_choice(name: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise ConfigError(f"unknown {name} {value!r}; choose from {', '.join(choices)}")
