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

    @torch.inference_mode()
    def same_question(self, one: str, other: str) -> float:
        """Returns the log odds of yes against no."""
        asked = "Would you say that these questions are the same?\nOPTIONS:\n- no\n- yes"
        prompt, device = f'"{one}"\n"{other}"\n\n{asked}', self._model.device
        tokens = self._tokenizer.encode(prompt, split_special_tokens=True, verbose=False)
        start_11 = torch.tensor([[self._model.config.decoder_start_token_id]], device=device)
        output = self._model(torch.tensor([tokens], device=device), decoder_input_ids=start_11)
        yes, no = (
            self._tokenizer.encode(word, add_special_tokens=False)[0] for word in ("yes", "no")
        )
        return output.logits[0, 0, yes].item() - output.logits[0, 0, no].item()
