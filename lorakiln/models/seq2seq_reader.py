"""Answers a question from a text, with an instruction-tuned sequence-to-sequence model."""

from pathlib import Path

import torch

from lorakiln.models.loading import load_language_model, load_tokenizer
from lorakiln.schemas.errors import ConfigError

MAX_PROMPT_TOKENS, MAX_ANSWER_TOKENS = 768, 48


class Seq2SeqReader:
    def __init__(self, folder: Path) -> None:
        self._tokenizer, self._model = load_tokenizer(folder), load_language_model(folder, "auto")
        if not self._model.config.is_encoder_decoder:
            raise ConfigError("ask.second_reader must be a sequence-to-sequence model")

    @torch.inference_mode()
    def answer(self, question: str, text: str) -> str | None:
        """Returns None if the text is too long to be read whole."""
        prompt = f"Answer the question from the text.\nText: {text}\nQuestion: {question}"
        tokens = self._tokenizer.encode(prompt, split_special_tokens=True, verbose=False)
        if len(tokens) > MAX_PROMPT_TOKENS:
            return None
        tokens_1t = torch.tensor([tokens], device=self._model.device)
        (reply_t,) = self._model.generate(
            tokens_1t,
            attention_mask=torch.ones_like(tokens_1t),
            max_new_tokens=MAX_ANSWER_TOKENS,
            pad_token_id=self._tokenizer.pad_token_id,
        )
        return self._tokenizer.decode(reply_t, skip_special_tokens=True)
