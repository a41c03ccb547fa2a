"""Says how sure the model is of each word of an answer, and which words it attends to."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from lorakiln.generation.model_runner import ModelRunner
from lorakiln.generation.sequence import Row

MAX_QUESTION_WORDS = 100


@dataclass(frozen=True)
class TracedWord:
    text: str
    logprob: float
    """This is its least likely token's, as `entropy` and `attended` are its tokens' highest."""
    entropy: float
    attended: float
    """This is the most attention that any later token gives it, in the last layer."""
    attends_to: list[tuple[str, float]]
    """Lists the words before it, of the question too, with the attention that it gives each."""


def trace(runner: ModelRunner, row: Row, question: str, answer: str) -> list[TracedWord]:
    """Runs one forward pass over the question and the answer, with the adapters of `row`."""
    chat, asked, said = runner.chat, question.split()[:MAX_QUESTION_WORDS], answer.split()
    prompt = chat.prompt(" ".join(asked))
    tokens = [*prompt, *chat.reply(" ".join(said)), chat.end_of_turn]
    logprob_t, entropy_t, attention_tt = runner.analyze(tokens, row)
    spans = _spans(asked, lambda text: len(chat.question_sample(text, len(tokens)).tokens))
    spans += _spans(said, lambda text: len(prompt) + (len(chat.reply(text)) if text else 0))
    words = list(zip([*asked, *said], spans, strict=True))
    return [
        TracedWord(
            text=text,
            logprob=float(logprob_t[span].min(initial=0)),
            entropy=float(entropy_t[span].max(initial=0)),
            attended=float(attention_tt[span.stop :, span].max(initial=0)),
            attends_to=[(w, float(np.sum(attention_tt[span.start, s]))) for w, s in words[:n]],
        )
        for n, (text, span) in enumerate(words)
        if n >= len(asked)
    ]


def _spans(words: Sequence[str], tokens_up_to: Callable[[str], int]) -> list[slice]:
    ends = (tokens_up_to(" ".join(words[:n])) for n in range(len(words) + 1))
    return [slice(start, end) for start, end in pairwise(ends)]
