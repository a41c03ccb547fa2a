"""A prompt, and all that is known of it while the model reads and continues it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from lorakiln.generation.slots import Loaded
from lorakiln.models.chat import Chat
from lorakiln.models.hardware import to_device
from lorakiln.models.prompts import QUOTES
from lorakiln.schemas.asking import Sampling
from lorakiln.serving.sampling import Sampler

LIKELIHOOD_WEIGHT = 0.15
"""In a contest. Below 1, because a question's tokens are not independent pieces of evidence."""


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
        self._beliefs_r = torch.empty(0)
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

    def choose(self, count: int, log_chances_rwv: Tensor) -> Tensor:
        """Takes what each row predicts at the `wanted` places, and reads nothing back from a GPU.

        Returns what `advance` needs: the winning row, the next token and its logprob.
        """
        device, rows = log_chances_rwv.device, len(self.going)
        targets = [self.tokens[n + 1] for n in self.wanted(count) if n + 1 < len(self.tokens)]
        if rows > 1 and self.read == 0 and not self.written:
            (self._beliefs_r,) = to_device([np.log(self.prompt.shares)], device, np.float32)
        if rows > 1 and targets:
            (target_1w1,) = to_device([np.reshape(targets, (1, -1, 1))], device)
            likelihood_r = log_chances_rwv.gather(2, target_1w1.expand(rows, -1, -1)).sum((1, 2))
            self._beliefs_r = self._beliefs_r + LIKELIHOOD_WEIGHT * likelihood_r
        if self.read + count < len(self.tokens):
            return log_chances_rwv.new_zeros(3)
        next_rv, winner_1 = log_chances_rwv[:, -1], log_chances_rwv.new_zeros(1)
        if rows > 1 and self.prompt.judged:
            next_rv = next_rv.index_select(0, winner_1 := self._beliefs_r.argmax(0, keepdim=True))
        elif rows > 1:
            next_rv = (next_rv + self._beliefs_r[:, None]).logsumexp(0, True)
        token_1 = self._sampler.choose(torch.nan_to_num(next_rv[0], -1e9), self.written)
        return torch.cat([winner_1, token_1, next_rv[0].gather(0, token_1)])

    def advance(self, count: int, choice: Sequence[float]) -> None:
        winner, token, log_chance = choice
        self.read += count
        if self.read < len(self.tokens):
            return
        if self.prompt.judged:
            self.going = [self.going[int(winner)]]
        if self.prompt.max_tokens:
            self.log_chance += log_chance
            self._write(int(token))
        else:
            self.ended = True

    def _write(self, token: int) -> None:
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
