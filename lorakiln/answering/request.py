"""A question as a caller asks it, and as the modes get it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self, get_args

from lorakiln.generation.request import GenerationRequest
from lorakiln.retrieval.filtering import Filter
from lorakiln.schemas import asking
from lorakiln.schemas.asking import Message, Mode, Rule, Sampling, require_choice, require_positive
from lorakiln.schemas.config import Ask
from lorakiln.schemas.errors import InputError
from lorakiln.schemas.records import Hit


@dataclass(frozen=True)
class AskRequest:
    question: str
    mode: Mode = asking.DEFAULT_MODE
    k: int | None = None
    rule: Rule | None = None
    max_tokens: int | None = None
    """Unset, this, `k` and `rule` are the store's."""
    history: Sequence[Message] = ()
    filter: Filter = field(default_factory=Filter)
    sampling: Sampling = field(default_factory=Sampling)

    def __post_init__(self) -> None:
        if not self.question.strip():
            raise InputError("the question is empty")
        try:
            "".join([self.question, *(message.content for message in self.history)]).encode()
        except UnicodeEncodeError:
            raise InputError("the question is not valid UTF-8") from None
        system = (message.content for message in self.history if message.role == "system")
        if (size := len(self.question) + sum(map(len, system))) > asking.MAX_QUESTION_CHARACTERS:
            raise InputError(
                f"the question and the system messages have {size:,} characters; shorten them to "
                f"{asking.MAX_QUESTION_CHARACTERS:,}"
            )
        require_choice("mode", self.mode, get_args(Mode))
        require_positive("max_tokens", self.max_tokens)


@dataclass(frozen=True)
class Query:
    """A question with its settings, and the passages that were retrieved for it."""

    question: str
    k: int
    rule: Rule
    max_tokens: int
    history: Sequence[Message] = ()
    filter: Filter = field(default_factory=Filter)
    sampling: Sampling = field(default_factory=Sampling)
    asked: str = ""
    """The user's own words, if `question` is a rewriting of them."""
    is_shortened: bool = False
    """Whether `question` is only the part that asks, of a message too long to read."""
    background: str = ""
    """The earlier turns that a follow-up leans on."""
    hits: Sequence[Hit] = ()
    neighbours: Sequence[Hit] = ()
    """The passages around each hit, in its document."""
    relevance: float = 0
    correction: Hit | None = None
    """The operator's answer to this question, which comes before any hit."""
    texts: Sequence[str] | None = None
    """What `context` shows the model in place of the hits' own text."""

    @classmethod
    def of(cls, request: AskRequest, settings: Ask) -> Self:
        """Takes the caller's choices, or else the store's, or else lorakiln's."""
        require_positive("k", request.k)
        if request.rule is not None:
            require_choice("compose", request.rule, get_args(Rule))
        return cls(
            question=request.question,
            k=request.k or settings.k or asking.DEFAULT_K,
            rule=request.rule or settings.compose or asking.DEFAULT_RULE,
            max_tokens=request.max_tokens or settings.max_tokens,
            history=request.history,
            filter=request.filter,
            sampling=request.sampling,
        )

    def prompt(self, hits: Sequence[Hit] = (), texts: Sequence[str] = ()) -> GenerationRequest:
        """Returns the question for the base model, under the hits' adapters, after the texts."""
        return GenerationRequest(self.question, texts, hits, self.rule, history=self.history)
