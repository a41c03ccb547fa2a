"""Times augmenting against the same method over transformers' own batched `generate`."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path

import torch
from transformers import AutoModelForSeq2SeqLM, PreTrainedModel, PreTrainedTokenizerBase

from benchmarks.speed.timing import by_turns, report, seconds
from lorakiln.augmentation.augmenter import Augmenter
from lorakiln.augmentation.backends.base import TOP_K, LLMBackend, LLMReply, LLMRequest, OnReplies
from lorakiln.augmentation.backends.transformers import TransformersBackend
from lorakiln.models.hardware import best_device, compute_dtype
from lorakiln.models.loading import load_tokenizer
from lorakiln.schemas.config import Augment, Config
from lorakiln.schemas.records import Augmentation, Passage

PASSAGES = 2


class PlainGenerate:
    """Generates with transformers' `generate`, in batches of the same size sorted by length."""

    follows_instructions = False

    def __init__(
        self,
        model: PreTrainedModel,
        tokenizer: PreTrainedTokenizerBase,
        recipe: Augment,
        at_once: int,
    ) -> None:
        self._model, self._tokenizer = model, tokenizer
        tokenizer.padding_side = "right" if model.config.is_encoder_decoder else "left"
        self._sampling = {"do_sample": True, "top_k": TOP_K} | recipe.model_dump(
            include={"temperature", "top_p"}
        )
        self.at_once = at_once

    def generate(self, requests: Sequence[LLMRequest], on_replies: OnReplies) -> list[LLMReply]:
        replies = {}
        for sampled in (False, True):
            order = [i for i, each in enumerate(requests) if (each.seed is not None) == sampled]
            order.sort(key=lambda i: len(requests[i].prompt))
            for start in range(0, len(order), self.at_once):
                batch = order[start : start + self.at_once]
                written = self._generate([requests[i] for i in batch], sampled)
                replies.update(zip(batch, written, strict=True))
        return [replies[i] for i in range(len(requests))]

    def _generate(self, requests: list[LLMRequest], sampled: bool) -> list[LLMReply]:
        inputs = self._tokenizer([r.prompt for r in requests], padding=True, return_tensors="pt")
        rows = self._model.generate(
            **inputs.to(best_device()),
            max_new_tokens=max(request.max_tokens for request in requests),
            **self._sampling if sampled else {},
        )
        texts = self._tokenizer.batch_decode(rows, skip_special_tokens=True)
        ended = (rows == self._tokenizer.eos_token_id).any(1).tolist()
        return [LLMReply(text.strip(), 0, end) for text, end in zip(texts, ended, strict=True)]


def against_generate(
    folder: Path, config: Config, samples: list[Augmentation], rounds: int
) -> None:
    torch.manual_seed(0)
    passages, recipe = [Passage("", 0, each.title, each.text) for each in samples], config.augment
    ours = TransformersBackend.load(folder, recipe, config.resources)
    dtype, peers = compute_dtype("auto", best_device()), {}
    for kind in ("sdpa", "eager"):
        model = AutoModelForSeq2SeqLM.from_pretrained(folder, dtype=dtype, attn_implementation=kind)
        peers[kind] = PlainGenerate(
            model.to(best_device()), load_tokenizer(folder), recipe, ours.at_once
        )
    trial = [LLMRequest(passages[0].text[:250], 8, None)] * 32

    def tried(backend: LLMBackend) -> float:
        return seconds(lambda: backend.generate(trial, lambda count: None))

    times = by_turns({kind: lambda b=b: tried(b) for kind, b in peers.items()}, 2)
    fastest = min(times, key=times.__getitem__)
    tried(ours)

    def rate(backend: LLMBackend, unseen: Iterator[Passage]) -> float:
        """Times a round on new passages, since our decoder caches the prompts it has encoded."""
        made, keyed = [], [(passage.key, passage) for passage in islice(unseen, PASSAGES)]
        spent = seconds(lambda: made.extend(Augmenter(backend, recipe).augment(keyed)))
        return sum(len(each.pairs) + len(each.probes) for each, _ in made) / spent

    sides = {
        "ours": partial(rate, ours, iter(passages)),
        "plain": partial(rate, peers[fastest], iter(passages)),
    }
    mine, plain = by_turns(sides, min(rounds, len(passages) // PASSAGES)).values()
    figures = (f"{mine:.1f}", f"{plain:.1f} ({fastest})", f"{mine / plain:.1f}x")
    report("augmenting, kept pairs a second", *figures)
