"""A prompt, and its state through prefill and decoding."""

from collections import abc
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from lorakiln.generation.detokenizer import Detokenizer
from lorakiln.generation.sampler import Sampler
from lorakiln.generation.slots import LoadedAdapter
from lorakiln.models.chat import Chat
from lorakiln.models.hardware import to_device
from lorakiln.models.prompts import QUOTES
from lorakiln.schemas.asking import Sampling

LIKELIHOOD_WEIGHT = 0.15
"""In routing. It is below 1, because a question's tokens aren't independent evidence."""


Row = abc.Sequence[tuple[LoadedAdapter, float]]
"""Adapters whose updates are added, each with its weight."""


@dataclass(frozen=True)
class Prompt:
    tokens: list[int]
    rows: abc.Sequence[Row]
    max_tokens: int
    quoted: bool = False
    """The reply ends at a closing quote."""
    sampling: Sampling = field(default_factory=Sampling)
    shares: abc.Sequence[float] = (1.0,)
    """The next token's probabilities are those of the rows, mixed in these shares."""
    routing_tokens: range = range(0)
    """With such tokens one row is picked instead, and only it decodes:
    argmax_n log share_n + w log p(routing tokens | row n)."""
    allowed: abc.Sequence[int] = ()
    """If there are any, each token is one of these."""


class Sequence:
    def __init__(self, prompt: Prompt, chat: Chat) -> None:
        self.prompt = prompt
        self.tokens = list(prompt.tokens)
        self.num_computed_tokens = 0
        """How many of `tokens` are in the KV cache."""
        self.live_rows = list(range(len(prompt.rows)))
        """The rows that routing hasn't dropped."""
        self.slots: list[list[int]] = [[] for _ in prompt.rows]
        self.text = ""
        """The start of the reply that no later token can take back."""
        self.logprob = 0.0
        self.truncated = self.ended = False
        self.aborted = False
        """The caller sets this. All else is set in forward passes."""
        self.error: Exception | None = None
        self._log_weights_r = torch.empty(0)
        self._chat, self._detokenizer, self._decoded = chat, Detokenizer(chat), ""
        self._sampler = Sampler(prompt.sampling)

    @property
    def done(self) -> bool:
        return self.ended or self.aborted

    @property
    def output_tokens(self) -> list[int]:
        return self.tokens[len(self.prompt.tokens) :]

    @contextmanager
    def isolated(self) -> abc.Iterator[None]:
        """Ends this sequence alone if the block raises."""
        try:
            yield
        except Exception as error:
            self.error, self.ended = error, True

    def wanted(self, count: int) -> list[int]:
        """Returns the positions, among the next `count` tokens, whose logits are needed."""
        places = range(self.num_computed_tokens, self.num_computed_tokens + count)
        return [
            n for n in places if n + 1 in self.prompt.routing_tokens or n + 1 == len(self.tokens)
        ]

    def choose(self, count: int, logprobs_rwv: Tensor) -> Tensor:
        """Samples from each row's logprobs at the `wanted` positions, without a host sync.

        Returns what `advance` needs: the winning row, the next token and its logprob.
        """
        device, rows = logprobs_rwv.device, len(self.live_rows)
        targets = [self.tokens[n + 1] for n in self.wanted(count) if n + 1 < len(self.tokens)]
        if rows > 1 and self.num_computed_tokens == 0 and not self.output_tokens:
            (self._log_weights_r,) = to_device([np.log(self.prompt.shares)], device, np.float32)
        if rows > 1 and targets:
            (target_1w1,) = to_device([np.reshape(targets, (1, -1, 1))], device)
            likelihood_r = logprobs_rwv.gather(2, target_1w1.expand(rows, -1, -1)).sum((1, 2))
            self._log_weights_r = self._log_weights_r + LIKELIHOOD_WEIGHT * likelihood_r
        if self.num_computed_tokens + count < len(self.tokens):
            return logprobs_rwv.new_zeros(3)
        next_rv, winner_1 = logprobs_rwv[:, -1], logprobs_rwv.new_zeros(1)
        if rows > 1 and self.prompt.routing_tokens:
            winner_1 = self._log_weights_r.argmax(0, keepdim=True)
            next_rv = next_rv.index_select(0, winner_1)
        elif rows > 1:
            next_rv = (next_rv + self._log_weights_r[:, None]).logsumexp(0, True)
        if self.prompt.allowed:
            (allowed_a,) = to_device([self.prompt.allowed], device)
            banned_rv = torch.full_like(next_rv, -1e9)
            next_rv = next_rv + banned_rv.index_fill_(1, allowed_a, 0)
        token_1 = self._sampler.choose(torch.nan_to_num(next_rv[0], -1e9), self.output_tokens)
        return torch.cat([winner_1, token_1, next_rv[0].gather(0, token_1)])

    def advance(self, count: int, choice: abc.Sequence[float]) -> None:
        winner, token, logprob = choice
        self.num_computed_tokens += count
        if self.num_computed_tokens < len(self.tokens):
            return
        if self.prompt.routing_tokens:
            self.live_rows = [self.live_rows[int(winner)]]
        if self.prompt.max_tokens:
            self.append(int(token), logprob)
        else:
            self.ended = True

    def append(self, token: int, logprob: float) -> None:
        self.logprob += logprob
        if not (stopped := token in self._chat.stop_tokens):
            self.tokens.append(token)
            self._decoded = self._detokenizer.add(token)
        text, stops = self._decoded, self.prompt.sampling.stop
        cuts = self.prompt.sampling.stops_in(text)
        if self.prompt.quoted and (quote := QUOTES.search(text)):
            cuts.append(quote.start())
        self.truncated = not (stopped or cuts) and len(self.output_tokens) >= self.prompt.max_tokens
        ended = bool(stopped or cuts or self.truncated)
        end = min(cuts, default=len(text)) if ended else _settled(text, stops, self.prompt.quoted)
        self.text = text[:end].strip()
        self.ended = ended  # last, since other threads look at it first


def _settled(text: str, stops: abc.Sequence[str], quoted: bool) -> int:
    """Returns where a stop, a closing quote or an incomplete character may have begun."""
    text = text[:-3] + text[-3:].rstrip("\ufffd")
    ends = [len(text) - (quoted and text.endswith((".", ",")))]
    for stop in stops:
        tail = range(max(0, len(text) - len(stop) + 1), len(text))
        ends += [n for n in tail if stop.startswith(text[n:])]
    return min(ends)
