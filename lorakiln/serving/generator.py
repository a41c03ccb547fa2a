"""Answers a message with the base model, and an adapter on top if there is one."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import torch

from lorakiln.models.bank import Bank
from lorakiln.models.chat import Chat
from lorakiln.models.loading import load_language_model, load_tokenizer
from lorakiln.schemas.adapter import Adapter
from lorakiln.schemas.config import Precision
from lorakiln.schemas.errors import InputError
from lorakiln.schemas.records import Passage, titled


def _message(question: str, passages: Sequence[Passage]) -> str:
    """Without passages it is the bare question, just as adapters saw questions in training."""
    if not passages:
        return question
    texts = "\n\n".join(titled(passage.title, passage.text) for passage in passages)
    return f"{texts}\n\nAnswer from the text above, in a few words.\nQuestion: {question}"


class Generator:
    """For one thread at a time."""

    def __init__(self, folder: Path, precision: Precision) -> None:
        self._model = load_language_model(folder, precision)
        self._chat = Chat(load_tokenizer(folder))
        self._bank = Bank(self._model)

    @torch.inference_mode()
    def reply(
        self, question: str, passages: Sequence[Passage], adapter: Adapter | None, max_tokens: int
    ) -> str:
        prompt = self._chat.prompt(_message(question, passages))
        limit = self._model.config.max_position_embeddings
        if len(prompt) >= limit:
            raise InputError(
                f"the prompt has {len(prompt)} tokens, and the base model takes {limit}; "
                "shorten the question, lower k, or ask in parametric mode"
            )
        tokens_1t = torch.tensor([prompt], device=self._model.device)
        with self._adapted(adapter):
            output_1t = self._model.generate(
                input_ids=tokens_1t,
                attention_mask=torch.ones_like(tokens_1t),
                max_new_tokens=min(max_tokens, limit - len(prompt)),
                eos_token_id=self._chat.stop_tokens,
                pad_token_id=self._chat.end_of_turn,
            )
        answer = output_1t[0, len(prompt) :]
        return self._chat.tokenizer.decode(answer, skip_special_tokens=True).strip()

    def _adapted(self, adapter: Adapter | None) -> AbstractContextManager[None]:
        if adapter is None:
            return nullcontext()
        return self._bank.applied(
            [self._bank.from_adapter(adapter)], torch.tensor([[adapter.scale]])
        )
