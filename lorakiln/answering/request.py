"""What a caller asks."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import get_args

from lorakiln.retrieval.filtering import Filter
from lorakiln.schemas import asking
from lorakiln.schemas.asking import Message, Mode, Rule, Sampling, require_choice, require_positive
from lorakiln.schemas.errors import InputError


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
