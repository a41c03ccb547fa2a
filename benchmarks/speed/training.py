"""Times training against plain PEFT, other trainers, the matmul rate and the published loop."""

import itertools
import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from peft import LoraConfig, get_peft_model, set_peft_model_state_dict
from torch.nn.functional import pad
from transformers import AutoModelForCausalLM, PreTrainedModel

from benchmarks.speed.peers.process import PeerProcess, started
from benchmarks.speed.peers.protocol import Job
from benchmarks.speed.timing import by_turns, report, seconds
from lorakiln.models.chat import Chat, Sample
from lorakiln.models.decoding import padded
from lorakiln.models.hardware import best_device, compute_dtype, training_tokens
from lorakiln.models.hub import find_model
from lorakiln.models.loading import load_language_model, load_tokenizer
from lorakiln.models.projections import find_projections
from lorakiln.schemas.adapter import Adapter
from lorakiln.schemas.config import Precision, Train
from lorakiln.schemas.records import Augmentation, Pair
from lorakiln.schemas.settings import resolve
from lorakiln.training.dataset import PAPER_MAX_TOKENS, AdapterDataset, Step
from lorakiln.training.model import PackedModel
from lorakiln.training.trainer import Trainer

TOKENS_PER_ADAPTER = 24
"""Each adapter gets this much of the token budget: 32 make a shard on a CPU, up to 341 on a GPU."""
PAIRS = 20
"""Each passage gives this many pairs, so that one epoch of a whole shard takes under a minute."""
PEER_STEPS = 12
"""PEFT and the peers are timed on this many of the shard's steps, from short to long ones."""
PEERS = {"mlora": ("mLoRA", (1, 4)), "skyrl": ("SkyRL tx", (2,))}
"""Gives each one's name, and the numbers of adapters at once that it is timed with."""
LOSS_TOLERANCE = 0.03


class PlainPeft:
    """Trains one adapter in padded batches, as PEFT's documentation does."""

    def __init__(self, model: PreTrainedModel, recipe: Train, widens: bool = True) -> None:
        """`widens` keeps the adapter in float32 on a bfloat16 model, as PEFT does by default."""
        self.targets = list(find_projections(model).shapes)
        lora = LoraConfig(r=recipe.rank, lora_alpha=recipe.alpha, target_modules=self.targets)
        self.model = get_peft_model(model, lora, autocast_adapter_dtype=widens)
        trained = [p for p in model.parameters() if p.requires_grad]
        self._optimizer = torch.optim.AdamW(trained, 1e-4, fused=True)

    def load(self, adapter: Adapter) -> None:
        tensors = {name: torch.tensor(matrix) for name, matrix in adapter.peft_tensors().items()}
        set_peft_model_state_dict(self.model, tensors)

    def backward(self, samples: list[Sample], width: int = 0) -> torch.Tensor:
        """Returns the mean loss on a target."""
        tokens_bt, mask_bt = padded([sample.tokens for sample in samples], "right", best_device())
        tokens_bt, mask_bt = (pad(t, (0, max(0, width - t.shape[1]))) for t in (tokens_bt, mask_bt))
        labels_bt = tokens_bt.masked_fill(mask_bt == 0, -100)
        for row, sample in enumerate(samples):
            labels_bt[row, : sample.first_target] = -100
        loss = self.model(tokens_bt, mask_bt, labels=labels_bt, use_cache=False).loss
        loss.backward()
        return loss.detach()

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
    others: Mapping[str, PeerProcess] | None = None,
) -> dict[str, Any]:
    """Times a shard against the others and the fastest PEFT, which is all that `peers` keeps."""
    base, budget = model.base, training_tokens(model.base)
    trainer = Trainer(model, recipe, budget)
    datasets = list(_datasets(augmentations, chat, recipe, budget // TOKENS_PER_ADAPTER))
    planned = [step for each in datasets for step in _steps(each, recipe)]
    steps = [step.samples for step in planned]
    sample = _spread(steps, PEER_STEPS)
    for name, other in (others or {}).items():
        _warm_up(name, other, sample, next(iter(peers.values())))
    trials = by_turns({name: lambda p=p: p.rate(sample[1::4]) for name, p in peers.items()}, 2)
    fastest = max(trials, key=trials.__getitem__)
    for name in set(peers) - {fastest}:
        del peers[name]
    peers[fastest].rate(sample)  # the allocator's first pages, and kernels for each shape
    _fit(trainer, datasets[: len(datasets) // 4])

    def ours() -> float:
        trained = []
        spent = seconds(lambda: trained.append(_fit(trainer, datasets)))
        return trained[0] / spent

    sides = {
        "ours": ours,
        "peft": lambda: peers[fastest].rate(sample),
        "matmul": lambda: _matmul_rate(base.dtype),
    }
    sides |= {name: partial(_peer_rate, other, sample) for name, other in (others or {}).items()}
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
        "others_tokens_per_second": {name: found[name] for name in others or {}},
        "useful_gflops": flops / 1e9,
        "useful_gflops_shared_tokens_once": distinct / 1e9,
        "matmul_precision": _name(base.dtype),
        "matmul_gflops": found["matmul"] / 1e9,
        "share_of_matmul": flops / found["matmul"],
        "share_of_matmul_shared_tokens_once": distinct / found["matmul"],
        "int8_matmul_gflops": found["int8"] / 1e9 if "int8" in found else None,
    }


def against_peers(
    preset: str,
    augmentations: list[Augmentation],
    installed: Sequence[str],
    rounds: int,
    precision: Precision,
) -> None:
    config = resolve(preset, None, {"train.passes": 1, "train.max_rounds": 1})
    recipe, folder = config.train, find_model(config.base).folder
    chat = Chat(load_tokenizer(folder))
    model = PackedModel.at(precision, load_language_model(folder, precision), chat)
    dtype = compute_dtype("auto", best_device())
    pefts = {f"{kind} attention": _peft(folder, recipe, dtype, kind) for kind in ("sdpa", "eager")}
    projections = sorted({name.rpartition(".")[2] for name in pefts["sdpa attention"].targets})
    job = partial(Job, str(folder), _name(dtype), projections, recipe.rank, recipe.alpha, 1e-3)
    with ExitStack() as processes:
        others = {
            f"{PEERS[peer][0]}, {count} at once": processes.enter_context(started(peer, job(count)))
            for peer in installed
            for count in PEERS[peer][1]
        }
        found = rates(model, pefts, chat, augmentations, recipe, rounds, others)

    ours = found["tokens_per_second"]
    rivals = {f"plain PEFT, {found['peft']}": found["peft_tokens_per_second"]}
    for name, theirs in (rivals | found["others_tokens_per_second"]).items():
        figures = (f"{ours:,.0f}", f"{theirs:,.0f} ({name})", f"{ours / theirs:.1f}x")
        report(f"`{preset}`, training: tokens a second", *figures)
    peak = found["int8_matmul_gflops"] or found["matmul_gflops"]
    for counted, useful in (
        ("once", found["useful_gflops_shared_tokens_once"]),
        ("for each sample", found["useful_gflops"]),
    ):
        against = f"{peak:,.0f} ({found['precision']} matmul)"
        what = f"`{preset}`, training: GFLOP/s, a shared prefix counted {counted}"
        report(what, f"{useful:,.0f}", against, f"{useful / peak:.0%}")


def _peft(folder: Path, recipe: Train, dtype: torch.dtype, attention: str) -> PlainPeft:
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype, attn_implementation=attention)
    return PlainPeft(model.to(best_device()), recipe, widens=False)


def _warm_up(name: str, peer: PeerProcess, steps: list[list[Sample]], untrained: PlainPeft) -> None:
    """Lets the peer compile, and exits unless its loss starts at PEFT's and then falls."""
    _, before = peer.train(steps)
    _, after = peer.train(steps[: len(steps) // 3])
    expected = untrained.backward(steps[0]).item()
    untrained.model.zero_grad()
    if not math.isclose(before[0], expected, rel_tol=LOSS_TOLERANCE):
        raise SystemExit(f"{name}: the first loss is {before[0]:.2f}, and PEFT's {expected:.2f}")
    if not fmean(after) < fmean(before[: len(after)]):
        raise SystemExit(f"{name}: the loss doesn't fall, from {before} to {after}")


def _peer_rate(peer: PeerProcess, steps: list[list[Sample]]) -> float:
    spent, _ = peer.train(steps)
    return _tokens(steps) / spent


def against_the_paper(folder: Path, augmentations: list[Augmentation]) -> None:
    recipe, chat = resolve("paper", None, None).train, Chat(load_tokenizer(folder))
    few = [replace(each, pairs=each.pairs[:3], probes=[]) for each in augmentations[:8]]
    datasets = [AdapterDataset.of(each, chat, n, recipe) for n, each in enumerate(few)]
    steps = _steps(datasets[0], recipe)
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
    ours, paper = by_turns(sides, 1).values()
    report(
        "`paper`, s to train a passage",
        f"{ours:.2f}",
        f"{paper:.0f} (the published loop)",
        f"{paper / ours:.0f}x",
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


def _steps(dataset: AdapterDataset, recipe: Train) -> list[Step]:
    """Returns the steps that are planned under a recipe of one round."""
    return dataset.round(0, recipe)


def _spread(steps: list[list[Sample]], count: int) -> list[list[Sample]]:
    """Returns steps at even quantiles of their length, in order, so that neighbours pad little."""
    ordered = sorted(steps, key=lambda samples: max(len(sample.tokens) for sample in samples))
    return [ordered[(2 * n + 1) * len(ordered) // (2 * count)] for n in range(count)]


def _fit(trainer: Trainer, datasets: list[AdapterDataset]) -> int:
    """Returns the number of tokens that were trained on."""
    return sum(fit.tokens for *_, fit in trainer.fit(datasets, lambda done: None))


def _name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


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
