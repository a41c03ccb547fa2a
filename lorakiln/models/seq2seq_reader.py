"""Has an instruction-tuned sequence-to-sequence model read a text, or compare two questions."""

from pathlib import Path

import torch

from lorakiln.models.loading import load_language_model, load_tokenizer
from lorakiln.schemas.errors import ConfigError

MAX_PROMPT_TOKENS, MAX_ANSWER_TOKENS = 768, 48


class Seq2SeqReader:
    def __init__(self, folder: Path) -> None:
        self._tokenizer, self._model = load_tokenizer(folder), load_language_model(folder, "auto")
        if not self._model.config.is_encoder_decoder:
            raise ConfigError(
                "ask.second_reader and ask.paraphrase_judge take sequence-to-sequence models"
            )

    @torch.inference_mode()
    def answer(self, question: str, text: str) -> str | None:
        """Returns the answer from the text, or None if the text is too long to be read whole."""
        prompt = f"Answer the question from the text.\nText: {text}\nQuestion: {question}"
        if (tokens_1t := self._encode(prompt)).shape[1] > MAX_PROMPT_TOKENS:
            return None
        (reply_t,) = self._model.generate(
            tokens_1t,
            attention_mask=torch.ones_like(tokens_1t),
            max_new_tokens=MAX_ANSWER_TOKENS,
            pad_token_id=self._tokenizer.pad_token_id,
        )
        return self._tokenizer.decode(reply_t, skip_special_tokens=True)

    @torch.inference_mode()
    def same_question(self, one: str, other: str) -> float:
        """Returns the log odds that the two questions are the same."""
        asked = "Would you say that these questions are the same?\nOPTIONS:\n- no\n- yes"
        tokens_1t = self._encode(f'"{one}"\n"{other}"\n\n{asked}')
        start_11 = tokens_1t.new_full((1, 1), self._model.config.decoder_start_token_id)
        logits_v = self._model(tokens_1t, decoder_input_ids=start_11).logits[0, 0]
        yes, no = (self._tokenizer.encode(w, add_special_tokens=False)[0] for w in ("yes", "no"))
        return logits_v[yes].item() - logits_v[no].item()

    def _encode(self, prompt: str) -> torch.Tensor:
        tokens = self._tokenizer.encode(prompt, split_special_tokens=True, verbose=False)
        return torch.tensor([tokens], device=self._model.device)
