"""Decodes with a model's own attention and cache, one sequence a pass, where paging can't apply."""

import inspect
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel

from lorakiln.models.forward import forward
from lorakiln.models.hardware import to_device
from lorakiln.models.parity import attempt, probe_tokens, require_logits

Adapted = Callable[[int], AbstractContextManager[None]]
"""Makes the model apply a sequence's adapters to so many tokens."""


class PlainDecoder:
    def __init__(self, model: PreTrainedModel) -> None:
        self._model = model
        self._arguments = inspect.signature(model.forward).parameters.keys()
        self._caches: dict[Hashable, tuple[int, dict[str, Any]]] = {}
        """Maps a sequence to how many tokens its cache holds, and the arguments that pass it."""
        self._use_cache = True
        if attempt(model, self._check_cache):  # then each token takes a pass over all before it
            self._use_cache = False
        self._caches.clear()

    def logits(
        self, key: Hashable, tokens: list[int], wanted: Sequence[int], adapted: Adapted
    ) -> Tensor:
        """Returns the logits at the `wanted` places. `key` names the sequence between calls.

        A cache is only ever extended by one token, which is all that a recurrent layer's allows.
        """
        start, cache = self._caches.pop(key, (0, {}))
        if not cache or [*wanted] != [start] or len(tokens) != start + 1:
            start, cache = 0, {}
        new = tokens[start:], [place - start for place in wanted]
        tokens_t, wanted_l = to_device(new, self._model.device)
        if cache and "position_ids" in self._arguments:  # not every model counts its cache
            cache["position_ids"] = torch.full_like(tokens_t[None], start)
        with adapted(len(tokens_t)):
            logits_lv, output = forward(
                self._model, tokens_t[None], wanted_l, use_cache=self._use_cache, **cache
            )
        if self._use_cache:  # models name it differently, but each takes it as it returns it
            self._caches[key] = len(tokens), {n: output[n] for n in self._arguments & output.keys()}
        return logits_lv

    def release(self, key: Hashable) -> None:
        self._caches.pop(key, None)

    @torch.no_grad()
    def _check_cache(self) -> None:
        def bare(key: str, length: int, wanted: range) -> Tensor:
            return self.logits(key, tokens[:length], wanted, lambda count: nullcontext())

        tokens = probe_tokens(self._model, 9)
        stepped = [bare("stepped", n + 1, range(n, n + 1)) for n in range(6, 9)]
        require_logits(self._model, torch.cat(stepped), bare("whole", 9, range(6, 9)))
