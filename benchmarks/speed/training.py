"""Times training against plain PEFT, the matmul rate and the published loop."""

import itertools
import json
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model, set_peft_model_state_dict
from torch.nn.functional import pad
from transformers import AutoModelForCausalLM, PreTrainedModel

from benchmarks.speed.timing import by_turns, report, seconds
from lorakiln.models.chat import Chat, Sample
from lorakiln.models.decoding import padded
from lorakiln.models.hardware import best_device, compute_dtype, training_tokens
from lorakiln.models.loading import load_language_model, load_tokenizer
from lorakiln.models.projections import find_projections
from lorakiln.schemas.adapter import Adapter
from lorakiln.schemas.config import Precision, Train
from lorakiln.schemas.records import Augmentation, Pair
from lorakiln.schemas.settings import resolve
from lorakiln.training.dataset import PAPER_MAX_TOKENS, AdapterDataset
from lorakiln.training.model import PackedModel
from lorakiln.training.trainer import Trainer

TOKENS_PER_ADAPTER = 24
"""Each adapter gets this much of the token budget: 32 make a shard on a CPU, up to 341 on a GPU."""
PAIRS = 20
"""Each passage gives this many pairs, so that one epoch of a whole shard takes about a minute."""
PEFT_STEPS = 12


class PlainPeft:
    """Trains one adapter in padded batches, as PEFT's documentation does."""

    def __init__(self, model: PreTrainedModel, recipe: Train) -> None:
        targets = list(find_projections(model).shapes)
        lora = LoraConfig(r=recipe.rank, lora_alpha=recipe.alpha, target_modules=targets)
        self.model = get_peft_model(model, lora)
        trained = [p for p in model.parameters() if p.requires_grad]
        self._optimizer = torch.optim.AdamW(trained, 1e-4, fused=True)

    def load(self, adapter: Adapter) -> None:
        tensors = {name: torch.tensor(matrix) for name, matrix in adapter.peft_tensors().items()}
        set_peft_model_state_dict(self.model, tensors)

    def backward(self, samples: list[Sample], width: int = 0) -> None:
        tokens_bt, mask_bt = padded([sample.tokens for sample in samples], "right", best_device())
        tokens_bt, mask_bt = (pad(t, (0, max(0, width - t.shape[1]))) for t in (tokens_bt, mask_bt))
        labels_bt = tokens_bt.masked_fill(mask_bt == 0, -100)
        for row, sample in enumerate(samples):
            labels_bt[row, : sample.first_target] = -100
        self.model(tokens_bt, mask_bt, labels=labels_bt, use_cache=False).loss.backward()

    def step(self, samples: list[Sample], width: int = 0) -> None:
        self.backward(samples, width)
        self._optimizer.step()
        self._optimizer.zero_grad()

    def rate(self, steps: list[list[Sample]]) -> float:
        return _tokens(steps) / seconds(lambda: [self.step(samples) for samples in steps])


def samples(file: Path) -> list[Augmentation]:
    rows = map(json.loads, file.read_text().splitlines())
    return [Augmentation(r["title"], r["text"], [], [Pair(*p) for p in r["pairs"]]) for r in rows]


def rates(
    model: PackedModel,
    peers: dict[str, PlainPeft],
    chat: Chat,
    augmentations: list[Augmentation],
    recipe: Train,
    rounds: int,
) -> dict[str, Any]:
    """Times a shard against the fastest of the peers, which is all that `peers` then holds."""
    base, budget = model.base, training_tokens(model.base)
    trainer = Trainer(model, recipe, budget)
    datasets = list(_datasets(augmentations, chat, recipe, budget // TOKENS_PER_ADAPTER))
    planned = [step for each in datasets for step in each.round(0, recipe)]
    steps = [step.samples for step in planned]
    sample = steps[:: len(steps) // PEFT_STEPS | 1]
    trials = by_turns({name: lambda p=p: p.rate(sample[:4]) for name, p in peers.items()}, 2)
    fastest = max(trials, key=trials.__getitem__)
    for name in set(peers) - {fastest}:
        del peers[name]
    _fit(trainer, datasets[: len(datasets) // 4])  # the allocator's first pages, and kernels
    sides = {
        "ours": lambda: _tokens(steps) / seconds(lambda: _fit(trainer, datasets)),
        "peft": lambda: peers[fastest].rate(sample),
        "matmul": lambda: _matmul_rate(base.dtype),
    }
    if model.device.precision == "int8":
        sides["int8"] = _int8_matmul_rate
    found = by_turns(sides, rounds)

    head = base.lm_head.weight.numel()
    body = sum(p.numel() for p in base.model.layers.parameters() if p.dim() == 2)
    targets = sum(len(s.tokens) - s.first_target for samples in steps for s in samples)

    def useful(tokens: int) -> float:
        """Counts two FLOP a weight going forward and two going back, as the weights are frozen."""
        return 4 * (body * tokens + head * targets) * found["ours"] / _tokens(steps)

    flops, distinct = useful(_tokens(steps)), useful(sum(len(step.trees) for step in planned))
    return {
        "precision": model.device.precision,
        "adapters": len(datasets),
        "tokens_per_pass": budget,
        "tokens_per_second": found["ours"],
        "peft": fastest,
        "peft_tokens_per_second": found["peft"],
        "ratio_to_peft": found["ours"] / found["peft"],
        "useful_gflops": flops / 1e9,
        "matmul_precision": str(base.dtype).removeprefix("torch."),
        "matmul_gflops": found["matmul"] / 1e9,
        "share_of_matmul": flops / found["matmul"],
        "share_of_matmul_shared_tokens_once": distinct / found["matmul"],
        "int8_matmul_gflops": found["int8"] / 1e9 if "int8" in found else None,
    }


def against_peft(
    folder: Path, augmentations: list[Augmentation], rounds: int, precision: Precision
) -> None:
    recipe = resolve("laptop", None, {"train.passes": 1, "train.max_rounds": 1}).train
    chat = Chat(load_tokenizer(folder))
    model = PackedModel.at(precision, load_language_model(folder, precision), chat)
    dtypes = {torch.float32, compute_dtype("auto", best_device())}
    peers = {
        f"{str(dtype).removeprefix('torch.')}, {attention}": _peft(folder, recipe, dtype, attention)
        for dtype, attention in itertools.product(dtypes, ("sdpa", "eager"))
    }
    found = rates(model, peers, chat, augmentations, recipe, rounds)
    report(
        f"training in {found['precision']}, tokens a second",
        f"{found['tokens_per_second']:,.0f}",
        f"{found['peft_tokens_per_second']:,.0f} ({found['peft']})",
        f"{found['ratio_to_peft']:.1f}x",
    )
    useful = found["useful_gflops"]
    peaks = {found["matmul_precision"]: found["matmul_gflops"], "int8": found["int8_matmul_gflops"]}
    for name, peak in peaks.items():
        if peak:
            figures = (f"{useful:,.0f}", f"{peak:,.0f} ({name} matmul)", f"{useful / peak:.0%}")
            report("training, useful GFLOP/s", *figures)
    once = found["share_of_matmul_shared_tokens_once"]
    figures = (f"{once * found['matmul_gflops']:,.0f}", f"{found['matmul_gflops']:,.0f}")
    report("the same, with shared tokens counted once", *figures, f"{once:.0%}")


def _peft(folder: Path, recipe: Train, dtype: torch.dtype, attention: str) -> PlainPeft:
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype, attn_implementation=attention)
    return PlainPeft(model.to(best_device()), recipe)


def against_the_paper(folder: Path, augmentations: list[Augmentation]) -> None:
    recipe, chat = resolve("paper", None, None).train, Chat(load_tokenizer(folder))
    few = [replace(each, pairs=each.pairs[:3], probes=[]) for each in augmentations[:8]]
    datasets = [AdapterDataset.of(each, chat, n, recipe) for n, each in enumerate(few)]
    steps = datasets[0].round(0, recipe)
    trainer = Trainer(
        PackedModel.at("auto", load_language_model(folder, "auto"), chat), recipe, None
    )
    peft = _peft(folder, recipe, torch.float32, "sdpa")

    def published() -> float:
        return len(steps) * seconds(lambda: peft.step(steps[0].samples, PAPER_MAX_TOKENS))

    sides = {
        "ours": lambda: seconds(lambda: _fit(trainer, datasets)) / len(few),
        "paper": published,
    }
    ours, paper = by_turns(sides, 2).values()
    report(
        "`paper` recipe, seconds a passage", f"{ours:.2f}", f"{paper:.0f}", f"{paper / ours:.0f}x"
    )


def _datasets(
    augmentations: list[Augmentation], chat: Chat, recipe: Train, count: int
) -> Iterator[AdapterDataset]:
    """Yields datasets with the text cut as the pairs are. No recall is checked, as in PEFT."""
    for seed, whole in zip(range(count), itertools.cycle(augmentations)):
        words = whole.text.split()
        text = " ".join(words[: len(words) * PAIRS // max(PAIRS, len(whole.pairs))])
        cut = replace(whole, text=text, pairs=whole.pairs[:PAIRS], probes=[])
        yield replace(AdapterDataset.of(cut, chat, seed, recipe), pairs=[])


def _fit(trainer: Trainer, datasets: list[AdapterDataset]) -> None:
    list(trainer.fit(datasets, lambda done: None))


def _tokens(steps: list[list[Sample]]) -> int:
    return sum(len(sample.tokens) - 1 for samples in steps for sample in samples)


def _matmul_rate(dtype: torch.dtype) -> float:
    size = 8192 if torch.cuda.is_available() else 2048
    matrix = torch.randn(size, size, dtype=dtype, device=best_device())
    return _rate(lambda: matrix @ matrix, size)


def _int8_matmul_rate(size: int = 2048) -> float:
    """Times oneDNN's product alone, with its operands already quantized and packed."""
    bytes_ti = torch.randint(0, 255, (size, size), dtype=torch.uint8)
    packed = torch.ops.onednn.qlinear_prepack((bytes_ti // 4).to(torch.int8), None)
    weights = packed, torch.ones(size), torch.zeros(size, dtype=torch.long), None
    output = 1.0, 0, torch.float32, "none", [], ""
    return _rate(
        lambda: torch.ops.onednn.qlinear_pointwise(bytes_ti, 1.0, 0, *weights, *output), size
    )


def _rate(product: Callable[[], torch.Tensor], size: int) -> float:
    """Measures FLOP/s over a second or so."""
    product()
    times = min(200, math.ceil(1 / seconds(product)))
    return times * 2 * size**3 / seconds(lambda: [len(product()) for _ in range(times)])
