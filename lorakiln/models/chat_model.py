"""Has a local instruction model write its likeliest reply to a conversation."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch

from lorakiln.models.chat import Chat
from lorakiln.models.compute import ComputeThread
from lorakiln.models.decoding import CachedDecoder
from lorakiln.models.loading import context_length, load_language_model
from lorakiln.schemas.asking import Message
from lorakiln.schemas.errors import ConfigError, InputError
from lorakiln.schemas.results import Usage


class ChatModel:
    def __init__(self, folder: Path) -> None:
        self._chat, self._model = Chat.load(folder), load_language_model(folder, "auto")
        if self._model.config.is_encoder_decoder:
            raise ConfigError("ask.generative_reader takes a causal model with a chat template")

    def complete(
        self, messages: Sequence[Message], max_tokens: int, compute: ComputeThread
    ) -> tuple[str, Usage, bool]:
        """Returns the reply, its usage and whether it was cut short. Each pass takes a turn."""
        *history, last = messages
        prompt, decoder = self._chat.prompt(last.content, history), CachedDecoder(self._model)
        if len(prompt) + max_tokens > context_length(self._model.config):
            raise InputError(f"a prompt of {len(prompt):,} tokens is too long for it")

        @torch.inference_mode()
        def following(tokens: list[int]) -> int:
            logits_1v = (
                decoder.decode([0], tokens[-1:]) if tokens else decoder.prefill([(*prompt,)])
            )
            return int(logits_1v.argmax())

        tokens: list[int] = []
        while len(tokens) < max_tokens:
            if (token := compute.run(partial(following, tokens))) in self._chat.stop_tokens:
                break
            tokens.append(token)
        text = self._chat.answer(tokens, last.content).strip()
        return text, Usage(len(prompt), len(tokens)), len(tokens) == max_tokens
