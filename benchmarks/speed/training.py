"""Training, against plain PEFT, the matmul rate and the published loop."""

import itertools
import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from torch.nn.functional import pad
from transformers import AutoModelForCausalLM

from benchmarks.speed.timing import by_turns, report, seconds
from lorakiln.models.architectures import feed_forward_projections
from lorakiln.models.chat import Chat, Sample
from lorakiln.models.curriculum import PAPER_MAX_TOKENS, Curriculum
from lorakiln.models.hardware import best_device, compute_dtype
from lorakiln.models.loading import load_language_model, load_tokenizer
from lorakiln.models.packing import pack, padded
from lorakiln.models.trainer import Trainer
from lorakiln.schemas.config import Train
from lorakiln.schemas.records import Augmentation, Pair
from lorakiln.schemas.settings import resolve

PASSAGES = 32
PAIRS = 20
"""Of each passage, for one pass: a whole shard, its thin last passes too, in under a minute."""
PEFT_STEPS = 12


class PlainPeft:
    """One adapter, in padded batches, as PEFT's documentation has it."""

    def __init__(self, folder: Path, recipe: Train, dtype: torch.dtype, attention: str) -> None:
        model = AutoModelForCausalLM.from_pretrained(
            folder, dtype=dtype, attn_implementation=attention
        )
        targets = list(feed_forward_projections(model.config.model_type, str(folder)))
        lora = LoraConfig(r=recipe.rank, lora_alpha=recipe.alpha, target_modules=targets)
        self._model = get_peft_model(model, lora).to(best_device())
        self._optimizer = torch.optim.AdamW(
            [p for p in model.parameters() if p.requires_grad], 1e-4
        )

    def step(self, samples: list[Sample], width: int = 0) -> None:
        tokens_bt, mask_bt = padded([sample.tokens for sample in samples], "right", best_device())
        tokens_bt, mask_bt = (pad(t, (0, max(0, width - t.shape[1]))) for t in (tokens_bt, mask_bt))
        labels_bt = tokens_bt.masked_fill(mask_bt == 0, -100)
        for row, sample in enumerate(samples):
            labels_bt[row, : sample.first_target] = -100
        self._model(tokens_bt, mask_bt, labels=labels_bt, use_cache=False).loss.backward()
        self._optimizer.step()
        self._optimizer.zero_grad()

    def rate(self, steps: list[list[Sample]]) -> float:
        return _tokens(steps) / seconds(lambda: [self.step(samples) for samples in steps])


def samples(file: Path) -> list[Augmentation]:
    rows = map(json.loads, file.read_text().splitlines())
    return [Augmentation(r["title"], r["text"], [], [Pair(*p) for p in r["pairs"]]) for r in rows]


def against_peft(folder: Path, augmentations: list[Augmentation], rounds: int) -> None:
    recipe = resolve(None, None, {"train.passes": 1, "train.max_rounds": 1}).train
    model, chat = load_language_model(folder, "auto"), Chat(load_tokenizer(folder))
    trainer = Trainer(model, recipe, None)
    curricula = list(_curricula(augmentations, chat, recipe))
    steps = [step.samples for each in curricula for step in each.round(0, recipe)]
    sample = steps[:: len(steps) // PEFT_STEPS | 1]

    precisions = {torch.float32, compute_dtype("auto", best_device())}
    peers = {
        f"{str(dtype).removeprefix('torch.')}, {attention}": PlainPeft(
            folder, recipe, dtype, attention
        )
        for dtype, attention in itertools.product(precisions, ("sdpa", "eager"))
    }
    trials = by_turns({name: lambda p=p: p.rate(sample[:4]) for name, p in peers.items()}, 2)
    peft = peers[fastest := max(trials, key=trials.__getitem__)]
    del peers
    _fit(trainer, curricula[:8])  # the allocator's first pages, and oneDNN's kernels
    rates = by_turns(
        {
            "ours": lambda: _tokens(steps) / seconds(lambda: _fit(trainer, curricula)),
            "peft": lambda: peft.rate(sample),
            "matmul": lambda: _matmul_rate(model.dtype),
        },
        rounds,
    )
    ours, peak = rates["ours"], rates["matmul"]
    theirs = f"{rates['peft']:,.0f} ({fastest})"
    report("training, tokens a second", f"{ours:,.0f}", theirs, f"{ours / rates['peft']:.1f}x")

    head = model.lm_head.weight.numel()
    body = sum(m.weight.numel() for m in model.model.modules() if isinstance(m, torch.nn.Linear))
    targets = sum(len(s.tokens) - s.first_target for samples in steps for s in samples)
    distinct = len(pack(steps, model.device).tokens_t)
    for what, count in (("", _tokens(steps)), (", shared tokens counted once", distinct)):
        # Two FLOP a weight going forward, and two going back, as the weights are frozen.
        useful = 4 * (body * count + head * targets) * ours / _tokens(steps)
        figures = (f"{useful / 1e9:,.0f}", f"{peak / 1e9:,.0f}", f"{useful / peak:.0%}")
        report(f"training, useful GFLOP/s{what}", *figures)


def against_the_paper(folder: Path, augmentations: list[Augmentation]) -> None:
    recipe, chat = resolve("paper", None, None).train, Chat(load_tokenizer(folder))
    few = [replace(each, pairs=each.pairs[:3], probes=[]) for each in augmentations[:8]]
    curricula = [Curriculum.of(each, chat, n, recipe) for n, each in enumerate(few)]
    steps = curricula[0].round(0, recipe)
    trainer = Trainer(load_language_model(folder, "auto"), recipe, None)
    peft = PlainPeft(folder, recipe, torch.float32, "sdpa")

    def published() -> float:
        return len(steps) * seconds(lambda: peft.step(steps[0].samples, PAPER_MAX_TOKENS))

    sides = {
        "ours": lambda: seconds(lambda: _fit(trainer, curricula)) / len(few),
        "paper": published,
    }
    ours, paper = by_turns(sides, 2).values()
    report(
        "`paper` recipe, seconds a passage", f"{ours:.2f}", f"{paper:.0f}", f"{paper / ours:.0f}x"
    )


def _curricula(
    augmentations: list[Augmentation], chat: Chat, recipe: Train
) -> Iterator[Curriculum]:
    """The text is cut as the pairs are, to keep their mix. No recall is checked, as in PEFT."""
    for seed, whole in zip(range(PASSAGES), itertools.cycle(augmentations)):
        words = whole.text.split()
        text = " ".join(words[: len(words) * PAIRS // max(PAIRS, len(whole.pairs))])
        cut = replace(whole, text=text, pairs=whole.pairs[:PAIRS], probes=[])
        yield replace(Curriculum.of(cut, chat, seed, recipe), pairs=[])


def _fit(trainer: Trainer, curricula: list[Curriculum]) -> None:
    list(trainer.fit(curricula, lambda done: None))


def _tokens(steps: list[list[Sample]]) -> int:
    return sum(len(sample.tokens) - 1 for samples in steps for sample in samples)


def _matmul_rate(dtype: torch.dtype) -> float:
    size, times = (8192, 50) if torch.cuda.is_available() else (2048, 100)
    matrix = torch.randn(size, size, dtype=dtype, device=best_device())
    return times * 2 * size**3 / seconds(lambda: [len(matrix @ matrix) for _ in range(times)])
