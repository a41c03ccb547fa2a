"""A prompt, and all that is known of it while the model reads and continues it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from lorakiln.models.chat import Chat
from lorakiln.models.prompts import QUOTES
from lorakiln.schemas.asking import Sampling
from lorakiln.serving.sampling import Sampler

LIKELIHOOD_WEIGHT = 0.15
"""In a contest. Below 1, because a question's tokens are not independent pieces of evidence."""


@dataclass(frozen=True, eq=False)
class Loaded:
    """An adapter as the model's bank takes it."""

    weights_rp: Tensor
    scale: float


Row = Sequence[tuple[Loaded, float]]
"""Adapters whose updates are added, each with its weight."""


@dataclass(frozen=True)
class Prompt:
    tokens: list[int]
    rows: Sequence[Row]
    max_tokens: int
    quoted: bool = False
    """The reply ends at a closing quote."""
    sampling: Sampling = field(default_factory=Sampling)
    shares: Sequence[float] = (1.0,)
    """The next token's chances are those of the rows, mixed in these shares."""
    judged: range = range(0)
    """With such tokens the rows compete instead, and only the winner writes:
    argmax_n log share_n + w log p(judged tokens | row n)."""


class Run:
    def __init__(self, prompt: Prompt, chat: Chat) -> None:
        self.prompt = prompt
        self.tokens = list(prompt.tokens)
        self.read = 0
        """How many of `tokens` the model has read."""
        self.going = list(range(len(prompt.rows)))
        """The rows that are still in the running."""
        self.slots: list[list[int]] = [[] for _ in prompt.rows]
        self.text = ""
        """The start of the reply that no later token can take back."""
        self.log_chance = 0.0
        self.truncated = self.ended = False
        self.abandoned = False
        """Set by its owner. All else is set in the model's passes."""
        self.error: Exception | None = None
        self._beliefs: list[float] = []
        self._chat = chat
        self._sampler = Sampler(prompt.sampling)

    @property
    def done(self) -> bool:
        return self.ended or self.abandoned

    @property
    def written(self) -> list[int]:
        return self.tokens[len(self.prompt.tokens) :]

    @property
    def room(self) -> int:
        """The slots that it needs by now."""
        return len(self.going) * len(self.tokens)

    def wanted(self, count: int) -> list[int]:
        """Of the next `count` tokens, the places of those whose predictions matter."""
        places = range(self.read, self.read + count)
        return [n for n in places if n + 1 in self.prompt.judged or n + 1 == len(self.tokens)]

    def advance(self, count: int, log_chances_rwv: Tensor) -> None:
        """Takes what each row predicts at the `wanted` places."""
        targets = [self.tokens[n + 1] for n in self.wanted(count) if n + 1 < len(self.tokens)]
        if self.read == 0 and not self.written:
            self._beliefs = [math.log(share) for share in self.prompt.shares]
        if targets:
            likelihood_r = log_chances_rwv[:, range(len(targets)), targets].sum(1)
            for row, likelihood in zip(self.going, likelihood_r.tolist(), strict=True):
                self._beliefs[row] += LIKELIHOOD_WEIGHT * likelihood
        self.read += count
        if self.read < len(self.tokens):
            return
        next_rv = log_chances_rwv[:, -1]
        if self.prompt.judged and len(self.going) > 1:
            self.going = [max(self.going, key=self._beliefs.__getitem__)]
            next_rv = next_rv[self.going]
        if len(self.going) > 1:
            next_rv = (next_rv + next_rv.new_tensor(self._beliefs)[:, None]).logsumexp(0, True)
        if self.prompt.max_tokens:
            self._write(next_rv[0])
        else:
            self.ended = True

    def _write(self, log_chances_v: Tensor) -> None:
        token = self._sampler.choose(torch.nan_to_num(log_chances_v, -1e9), self.written)
        self.log_chance += float(log_chances_v[token])
        if not (stopped := token in self._chat.stop_tokens):
            self.tokens.append(token)
        text, stops = self._chat.decode(self.written), self.prompt.sampling.stop
        cuts = [text.index(stop) for stop in stops if stop in text]
        if self.prompt.quoted and (quote := QUOTES.search(text)):
            cuts.append(quote.start())
        self.truncated = not (stopped or cuts) and len(self.written) >= self.prompt.max_tokens
        ended = bool(stopped or cuts or self.truncated)
        end = min(cuts, default=len(text)) if ended else _settled(text, stops, self.prompt.quoted)
        self.text = text[:end].strip()
        self.ended = ended  # last, since other threads look at it first


def _settled(text: str, stops: Sequence[str], quoted: bool) -> int:
    """Where a stop, a closing quote or a character that lacks bytes may have begun."""
    text = text[:-3] + text[-3:].rstrip("\ufffd")
    ends = [len(text) - (quoted and text.endswith((".", ",")))]
    for stop in stops:
        tail = range(max(0, len(text) - len(stop) + 1), len(text))
        ends += [n for n in tail if stop.startswith(text[n:])]
    return min(ends)
