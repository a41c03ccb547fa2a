"""Augmenting, against the same method over transformers' own batched `generate`."""

from collections.abc import Sequence
from pathlib import Path

import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from benchmarks.speed.timing import by_turns, report, seconds
from lorakiln.models.augmenter import Augmenter
from lorakiln.models.hardware import best_device, compute_dtype
from lorakiln.models.local_writer import TOP_K, LocalWriter
from lorakiln.models.writer import Reply, Request, Writer
from lorakiln.schemas.config import Augment, Config
from lorakiln.schemas.records import Augmentation, Passage

PASSAGES = 2


class PlainWriter:
    """With batches of the same size, sorted by length, in the precision that we use."""

    follows_instructions = False

    def __init__(self, folder: Path, recipe: Augment, at_once: int, attention: str) -> None:
        dtype = compute_dtype("auto", best_device())
        self._model = AutoModelForSeq2SeqLM.from_pretrained(
            folder, dtype=dtype, attn_implementation=attention
        ).to(best_device())
        self._tokenizer = AutoTokenizer.from_pretrained(folder)
        self._sampling = {"do_sample": True, "top_k": TOP_K} | recipe.model_dump(
            include={"temperature", "top_p"}
        )
        self.at_once = at_once

    def write(self, requests: Sequence[Request]) -> list[Reply]:
        replies = {}
        for sampled in (False, True):
            order = [i for i, each in enumerate(requests) if (each.seed is not None) == sampled]
            order.sort(key=lambda i: len(requests[i].prompt))
            for start in range(0, len(order), self.at_once):
                batch = order[start : start + self.at_once]
                written = self._generate([requests[i] for i in batch], sampled)
                replies.update(zip(batch, written, strict=True))
        return [replies[i] for i in range(len(requests))]

    def _generate(self, requests: list[Request], sampled: bool) -> list[Reply]:
        inputs = self._tokenizer([r.prompt for r in requests], padding=True, return_tensors="pt")
        rows = self._model.generate(
            **inputs.to(best_device()),
            max_new_tokens=max(request.max_tokens for request in requests),
            **self._sampling if sampled else {},
        )
        texts = self._tokenizer.batch_decode(rows, skip_special_tokens=True)
        ended = (rows == self._tokenizer.eos_token_id).any(1).tolist()
        return [Reply(text.strip(), 0, end) for text, end in zip(texts, ended, strict=True)]


def against_generate(
    folder: Path, config: Config, samples: list[Augmentation], rounds: int
) -> None:
    torch.manual_seed(0)
    passages = [Passage("", 0, each.title, each.text) for each in samples]
    recipe, keyed = config.augment, [(passage.key, passage) for passage in passages[:PASSAGES]]
    ours = LocalWriter(folder, recipe, config.resources)
    peers = {kind: PlainWriter(folder, recipe, ours.at_once, kind) for kind in ("sdpa", "eager")}
    trial = [Request(passages[0].text[:250], 8, None)] * 32
    times = by_turns({k: lambda w=w: seconds(lambda: w.write(trial)) for k, w in peers.items()}, 2)
    fastest = min(times, key=times.__getitem__)
    ours.write(trial)

    def rate(writer: Writer) -> float:
        made = []
        spent = seconds(lambda: made.extend(Augmenter(writer, recipe).augment(keyed)))
        return sum(len(each.pairs) + len(each.probes) for each, _ in made) / spent

    sides = {"ours": lambda: rate(ours), "plain": lambda: rate(peers[fastest])}
    mine, plain = by_turns(sides, rounds).values()
    figures = (f"{mine:.1f}", f"{plain:.1f} ({fastest})", f"{mine / plain:.1f}x")
    report("augmenting, kept pairs a second", *figures)
