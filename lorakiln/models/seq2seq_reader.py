"""Has an instruction-tuned sequence-to-sequence model read a text, or say yes or no."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch

from lorakiln.models import t5
from lorakiln.models.decoding import CachedDecoder, Decoder, Prompt
from lorakiln.models.hardware import prefers_int8
from lorakiln.models.loading import load_language_model, load_tokenizer
from lorakiln.models.ops.int8 import CALIBRATION_TEXT
from lorakiln.schemas.errors import ConfigError

MAX_PROMPT_TOKENS = 768
"""A longer prompt loses its start, since it ends with what it asks."""
_UNANSWERABLE = "unanswerable"


class Rereading(NamedTuple):
    text: str
    """The likeliest answer, were there one."""
    is_whole: bool
    """Whether it ended within the limit."""
    answerable: float
    """The log odds that the text has an answer."""


class Seq2SeqReader:
    """Words its prompts as Flan's training did. Only one thread may call it at a time."""

    def __init__(self, folder: Path) -> None:
        self._tokenizer, model = load_tokenizer(folder), load_language_model(folder, "auto")
        if not model.config.is_encoder_decoder:
            raise ConfigError(
                "ask.second_reader and ask.paraphrase_judge take sequence-to-sequence models"
            )
        self._end = model.generation_config.eos_token_id
        self._decoder: Decoder
        if kernels := t5.supported_kernels(model):
            int8 = prefers_int8("auto", model.device)
            calibration = self._encode(CALIBRATION_TEXT) if int8 else None
            self._decoder = t5.T5Decoder(model, kernels, calibration, caches=False)
        else:
            self._decoder = CachedDecoder(model)

    @torch.inference_mode()
    def read(self, question: str, text: str, max_tokens: int) -> Rereading:
        asked = f'If the question is {_UNANSWERABLE}, say "{_UNANSWERABLE}". {question}'
        prompt = self._encode(f"{text}\n\nPlease answer a question about this article. {asked}")
        logits_v = self._decoder.prefill([prompt])[0].float()
        declining = logits_v[declines := self._first_token(_UNANSWERABLE)].item()
        logits_v[declines] = -math.inf
        answerable = logits_v.logsumexp(0).item() - declining
        tokens: list[int] = []
        while len(tokens) < max_tokens and (token := int(logits_v.argmax())) != self._end:
            tokens.append(token)
            logits_v = self._decoder.decode([0], [token])[0]
        self._decoder.release()
        said = self._tokenizer.decode(tokens, skip_special_tokens=True)
        return Rereading(said, len(tokens) < max_tokens, answerable)

    @torch.inference_mode()
    def affirms(self, prompts: Sequence[str]) -> list[float]:
        """Returns for each prompt the log odds of yes against no."""
        encoded = [self._encode(f"{prompt}\nOPTIONS:\n- no\n- yes") for prompt in prompts]
        logits_nv = self._decoder.prefill(encoded).float()
        self._decoder.release()
        yes, no = self._first_token("yes"), self._first_token("no")
        return (logits_nv[:, yes] - logits_nv[:, no]).tolist()

    def same_question(self, one: str, other: str) -> float:
        """Returns the log odds that the two questions are the same."""
        asked = "Would you say that these questions are the same?"
        return self.affirms([f'"{one}"\n"{other}"\n\n{asked}'])[0]

    def _first_token(self, word: str) -> int:
        return self._tokenizer.encode(word, add_special_tokens=False)[0]

    def _encode(self, prompt: str) -> Prompt:
        tokens = self._tokenizer.encode(prompt, split_special_tokens=True, verbose=False)
        return tuple(tokens[-MAX_PROMPT_TOKENS:])
