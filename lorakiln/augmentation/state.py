"""An augmentation while it is being written, and the requests that are made for it."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from lorakiln.augmentation.backends.base import LLMReply, LLMRequest
from lorakiln.augmentation.filters import supports
from lorakiln.schemas.keys import seed
from lorakiln.schemas.records import Pair, Passage, titled

_TITLE_LINE = re.compile(r"^[^{\n]*\{title\}[^{\n]*\n", re.MULTILINE)


@dataclass(eq=False)
class AugmentationState:
    key: str
    passage: Passage
    pieces: list[str]
    """The stretches of the passage that the model is shown, one at a time."""
    pairs: list[Pair] = field(default_factory=list)
    tokens: int = 0

    def request(
        self, template: str, piece: str, limit: int, number: int | None = None, **more: object
    ) -> LLMRequest:
        """The `number`th sample of the prompt, or without a number its likeliest reply."""
        if not self.passage.title:
            template = _TITLE_LINE.sub("", template)
        prompt = template.format(title=self.passage.title, text=piece, **more)
        return LLMRequest(prompt, limit, None if number is None else seed(self.key, prompt, number))

    def keep_if_supported(self, piece: str, question: str, answer: str) -> bool:
        pair = Pair(question.strip("* "), answer.strip().strip('*"').rstrip("."))
        if supported := supports(titled(self.passage.title, piece), pair):
            self.pairs.append(pair)
        return supported


Generate = Callable[[list[tuple[AugmentationState, LLMRequest]]], list[LLMReply]]
"""Returns the reply to each request, and counts its tokens to the draft."""
