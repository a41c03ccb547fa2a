"""Generates with a Hugging Face model in this process, causal or sequence-to-sequence."""

import math
import random
from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from lorakiln.augmentation.backends.base import TOP_K, LLMReply, LLMRequest, OnReplies
from lorakiln.models import hardware, t5
from lorakiln.models.chat import Chat, end_tokens
from lorakiln.models.decoding import CachedDecoder, Decoder, Prompt
from lorakiln.models.device_errors import is_out_of_memory
from lorakiln.models.loading import load_language_model, load_tokenizer
from lorakiln.models.ops.fused import fuse_layers
from lorakiln.models.ops.int8 import CALIBRATION_TEXT
from lorakiln.schemas.config import Augment, Resources

SCORING_BATCH = 32


class TransformersBackend:
    def __init__(
        self,
        model: PreTrainedModel,
        tokenizer: PreTrainedTokenizerBase,
        recipe: Augment,
        resources: Resources,
    ) -> None:
        hardware.keep_freed_memory()
        self._tokenizer = tokenizer
        ends = end_tokens(tokenizer.eos_token_id, model.generation_config.eos_token_id)
        self._chat = None if model.config.is_encoder_decoder else Chat(tokenizer, ends)
        self._stops = self._chat.stop_tokens if self._chat else ends
        self._recipe = recipe
        self._decoder: Decoder
        if kernels := t5.supported_kernels(model):
            int8, rows = hardware.prefers_int8(resources.precision, model.device), t5.BATCH_SIZE
            calibration = self._encode(CALIBRATION_TEXT) if int8 else None
            self._decoder = t5.T5Decoder(model, kernels, calibration)
        else:
            fuse_layers(model)
            int8, rows, self._decoder = False, hardware.generation_rows(model), CachedDecoder(model)
        self.device = replace(
            hardware.describe(model.device, model.dtype, int8), backend="transformers"
        )
        self.at_once = resources.generation_batch or rows
        self.follows_instructions = self._chat is not None

    @classmethod
    def load(cls, folder: Path, recipe: Augment, resources: Resources) -> Self:
        model = load_language_model(folder, resources.precision)
        return cls(model, load_tokenizer(folder), recipe, resources)

    def generate(self, requests: Sequence[LLMRequest], on_replies: OnReplies) -> list[LLMReply]:
        encoded = {text: self._encode(text) for text in {request.prompt for request in requests}}
        prompts = [encoded[request.prompt] for request in requests]
        # Neighbours in this order need little padding and finish at about the same time.
        order = sorted(
            range(len(requests)),
            key=lambda i: (requests[i].max_tokens, len(prompts[i]), prompts[i]),
        )
        replies: dict[int, LLMReply] = {}
        while rest := order[len(replies) :]:
            batch = rest[: math.ceil(len(rest) / math.ceil(len(rest) / self.at_once))]
            try:
                made = self._run_batch(
                    [prompts[i] for i in batch], [requests[i] for i in batch], on_replies
                )
                replies.update(zip(batch, made, strict=True))
            except Exception as error:
                if len(batch) == 1 or not is_out_of_memory(error):
                    raise
                self.at_once = len(batch) // 2
            finally:
                self._decoder.release()
        return [replies[i] for i in range(len(requests))]

    @torch.inference_mode()
    def logprobs(self, cases: Sequence[tuple[str, Sequence[str]]]) -> list[list[float]]:
        """Returns for each prompt the logprob that its reply begins with each of these texts."""
        results: list[list[float]] = []
        for start in range(0, len(cases), SCORING_BATCH):
            batch = cases[start : start + SCORING_BATCH]
            owners = [n for n, (_, texts) in enumerate(batch) for _ in texts]
            texts = [text for _, own in batch for text in own]
            replies = self._tokenizer(texts, add_special_tokens=False)["input_ids"]
            totals, running = [0.0] * len(texts), dict(enumerate(owners))
            logits_nv = self._decoder.prefill([self._encode(prompt) for prompt, _ in batch])
            for step in count():
                running = {r: row for r, row in running.items() if step < len(replies[r])}
                tokens = [replies[r][step] for r in running]
                scores = logits_nv.float().log_softmax(-1)[[*running.values()], tokens].tolist()
                children: dict[tuple[int, int], int] = {}
                for (r, row), token, score in zip([*running.items()], tokens, scores, strict=True):
                    totals[r] += score
                    if step + 1 < len(replies[r]):
                        running[r] = children.setdefault((row, token), len(children))
                if not children:
                    break
                logits_nv = self._decoder.decode(*zip(*children, strict=True))
            self._decoder.release()
            in_order = iter(totals)
            results += ([next(in_order) for _ in own] for _, own in batch)
        return results

    def _encode(self, prompt: str) -> Prompt:
        if self._chat:
            return tuple(self._chat.prompt(prompt))
        return tuple(self._tokenizer.encode(prompt, truncation=True, split_special_tokens=True))

    @torch.inference_mode()
    def _run_batch(
        self, prompts: list[Prompt], requests: list[LLMRequest], on_replies: OnReplies
    ) -> list[LLMReply]:
        """Generates one batch. Requests share a sequence while their prompts and tokens agree."""
        rngs = [None if each.seed is None else random.Random(each.seed) for each in requests]
        outputs: list[list[int]] = [[] for _ in requests]
        forced = [self._tokenizer.encode(r.prefix, add_special_tokens=False) for r in requests]
        distinct = {prompt: n for n, prompt in enumerate(dict.fromkeys(prompts))}
        running = {request: distinct[prompt] for request, prompt in enumerate(prompts)}
        logits_nv = self._decoder.prefill(list(distinct))
        while True:
            tokens = self._sample(logits_nv, [*running.values()], [rngs[r] for r in running])
            children: dict[tuple[int, int], int] = {}
            for (request, sequence), token in zip([*running.items()], tokens, strict=True):
                if len(outputs[request]) < len(forced[request]):
                    token = forced[request][len(outputs[request])]
                outputs[request].append(token)
                if token in self._stops or len(outputs[request]) >= requests[request].max_tokens:
                    del running[request]
                else:
                    running[request] = children.setdefault((sequence, token), len(children))
            on_replies(len(tokens) - len(running))
            if not running:
                return list(map(self._reply, requests, outputs))
            logits_nv = self._decoder.decode(*zip(*children, strict=True))

    def _sample(
        self, logits_nv: Tensor, sequences: list[int], rngs: list[random.Random | None]
    ) -> list[int]:
        """Samples by top-p from each request's own rng, whatever shares its batch."""
        (sequence_b,) = hardware.to_device([sequences], logits_nv.device)
        if not any(rngs):
            return logits_nv.max(-1).indices[sequence_b].tolist()
        top_nk, tokens_nk = logits_nv.float().topk(min(TOP_K, logits_nv.shape[1]))
        probs_nk = (top_nk / self._recipe.temperature).softmax(-1)
        probs_nk.masked_fill_(probs_nk.cumsum(-1) - probs_nk >= self._recipe.top_p, 0)
        mass_bk = probs_nk.cumsum(-1)[sequence_b]
        draws = [[rng.random() if rng else 0] for rng in rngs]
        (draw_b1,) = hardware.to_device([draws], logits_nv.device, np.float32)
        return tokens_nk[sequence_b, (mass_bk < draw_b1 * mass_bk[:, -1:]).sum(-1)].tolist()

    def _reply(self, request: LLMRequest, tokens: list[int]) -> LLMReply:
        complete = tokens[-1] in self._stops
        said = tokens[:-1] if complete else tokens
        if self._chat:
            return LLMReply(self._chat.answer(said, request.prompt), len(tokens), complete)
        text = self._tokenizer.decode(said, skip_special_tokens=True)
        return LLMReply(text.strip(), len(tokens), complete)
