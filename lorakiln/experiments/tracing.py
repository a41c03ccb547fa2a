"""Says how sure the model is of each word of an answer, and which words it attends to."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch

from lorakiln.generation.model_runner import ModelRunner
from lorakiln.generation.sequence import Row
from lorakiln.models.hardware import to_device
from lorakiln.models.ops.kv_cache import AttentionMetadata, KVCache
from lorakiln.models.prompts import QUESTION_LABEL, reading_prompt
from lorakiln.schemas.adapter import Matrix
from lorakiln.schemas.errors import ConfigError

MAX_QUESTION_WORDS = 100


@dataclass(frozen=True)
class TracedWord:
    text: str
    logprob: float
    """The logprob of its least likely token. `entropy` and `attended` are its tokens' highest."""
    entropy: float
    attended: float
    """The most attention that any later token gives it, in the last layer."""
    attends_to: list[tuple[str, float]]
    """Lists the words before it, of the question too, with the attention that it gives each."""


def trace(
    runner: ModelRunner, row: Row, question: str, answer: str, reading: bool = False
) -> list[TracedWord]:
    """Runs one forward pass over the question and the answer, with the adapters of `row`.

    With `reading`, the prompt is worded as one with texts is, though it has none.
    """
    chat, asked, said = runner.chat, question.split()[:MAX_QUESTION_WORDS], answer.split()
    prompt = reading_prompt(chat, " ".join(asked), []) if reading else chat.prompt(" ".join(asked))
    label, reply = (QUESTION_LABEL, chat.text) if reading else ("", chat.reply)
    tokens = [*prompt, *reply(" ".join(said)), chat.end_of_turn]
    logprob_t, entropy_t, attention_tt = analyze(runner, tokens, row)
    spans = _spans(asked, lambda text: len(chat.question_sample(label + text, len(tokens)).tokens))
    spans += _spans(said, lambda text: len(prompt) + (len(reply(text)) if text else 0))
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


@torch.inference_mode()
def analyze(runner: ModelRunner, tokens: list[int], row: Row) -> tuple[Matrix, Matrix, Matrix]:
    """Returns each token's logprob, the entropy that it was chosen from, and the attention.

    The attention [t, t] is the last layer's, as a mean of its heads.
    """
    if runner.plain:
        raise ConfigError("the base model hides the attention that is traced; unset ask.trigger")
    cache, device = KVCache(), runner.model.device
    attn_metadata = AttentionMetadata(cache, [(cache.allocate(len(tokens)), len(tokens))], device)
    (tokens_t,) = to_device([tokens], device)
    try:
        with runner.adapted([row], [len(tokens)]):
            logits_tv = runner.model(
                input_ids=tokens_t[None],
                position_ids=attn_metadata.positions_t[None],
                use_cache=False,
                attn_metadata=attn_metadata,
            ).logits[0]
    finally:
        runner.unload()
    logprobs_tv = logits_tv.log_softmax(-1, torch.float32).roll(1, 0)  # token 0 has none
    logprob_t = logprobs_tv.gather(1, tokens_t[:, None])[:, 0]
    entropy_t = torch.special.entr(logprobs_tv.exp()).sum(1)
    assert attn_metadata.last_layer
    query, key, scaling = attn_metadata.last_layer
    key = key.repeat_interleave(query.shape[1] // key.shape[1], 1)
    scores_htt = (query[0].float() @ key[0].float().mT) * scaling
    future_tt = torch.ones_like(scores_htt[0], dtype=torch.bool).triu(1)
    attention_tt = scores_htt.masked_fill(future_tt, -torch.inf).softmax(-1).mean(0)
    return logprob_t.cpu().numpy(), entropy_t.cpu().numpy(), attention_tt.cpu().numpy()


def _spans(words: Sequence[str], tokens_up_to: Callable[[str], int]) -> list[slice]:
    ends = (tokens_up_to(" ".join(words[:n])) for n in range(len(words) + 1))
    return [slice(start, end) for start, end in pairwise(ends)]
