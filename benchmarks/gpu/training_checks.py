"""Checks training. Each check returns whether it holds, and the figures that it went by."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from typing import Any
from unittest.mock import patch

import torch
from peft import get_peft_model_state_dict
from torch import Tensor

from benchmarks.gpu.counting import counting
from benchmarks.gpu.rig import AUGMENTATIONS, Rig, as_on_a_gpu, random_adapter
from benchmarks.speed.training import PlainPeft
from lorakiln.models.chat import Sample
from lorakiln.schemas.adapter import Adapter
from lorakiln.schemas.config import Train
from lorakiln.schemas.records import Fit
from lorakiln.training.dataset import TEXT_WINDOW, AdapterDataset
from lorakiln.training.model import PackedModel
from lorakiln.training.packing import as_trees, pack
from lorakiln.training.trainer import Trainer

Verdict = tuple[bool, dict[str, Any]]

WIDTHS = (1, 2, 31, 63, 64, 65, 127, 128, 129, 191, TEXT_WINDOW, 193, 256, 257, 320, 448, 513)


def gradients_match_peft(rig: Rig) -> Verdict:
    """Checks the gradients closely in float32, and loosely in a bake's precision at full depth."""
    exact = gradient_error(rig, rig.exact_model(), PackedModel(rig.exact_model()))
    baked = gradient_error(rig, rig.model(), rig.packed())
    return exact < 1e-3 and baked < 0.3, {"float32_error": exact, "bake_precision_error": baked}


def adapter_ignores_batch_mates(rig: Rig) -> Verdict:
    model, datasets = PackedModel(rig.exact_model()), _datasets(rig, 12, pairs=8)
    recipe = rig.recipe(passes=1, max_rounds=1)
    alone, crowded = _fit(model, recipe, datasets[:1])[0], _fit(model, recipe, datasets)[0]
    error = _difference(model, crowded[0], alone[0])
    return error < 0.02 and crowded[1].steps == alone[1].steps, {"error": error}


def adapters_fit_their_pairs(rig: Rig) -> Verdict:
    """Checks recall on few pairs and many epochs, since a random model knows no language."""
    datasets = [replace(each, texts=[]) for each in _datasets(rig, 4, pairs=4)]
    model = rig.packed()
    rate = min(0.01, 1 / model.base.config.hidden_size)
    recipe = rig.recipe(rank=8, passes=60, learning_rate=rate, target_recall=1, max_rounds=4)
    fits = [fit for _, fit in _fit(model, recipe, datasets)]
    recalls = [fit.recall for fit in fits]
    return min(recalls) >= 0.75, {"recall": recalls, "steps": [fit.steps for fit in fits]}


def no_nan_at_any_width(rig: Rig) -> Verdict:
    adapter, failed = random_adapter(base := rig.model(), 0), []
    model = PackedModel.at("auto", base, rig.chat)
    weights_srp = model.layout.from_adapter(adapter)[None]
    for width in WIDTHS:
        sample = Sample(tuple(range(3, 4 + width)), 1)
        if not gradients(model, weights_srp, [[sample]]).isfinite().all():
            failed.append(width)
    return not failed, {"failed_widths": failed}


def recovers_from_out_of_memory(rig: Rig) -> Verdict:
    model, datasets = PackedModel(rig.exact_model()), _datasets(rig, 32, pairs=8)
    recipe = rig.recipe(passes=1, max_rounds=1)
    train = partial(_fit, model, recipe, datasets, 4096)
    roomy, cramped, count = _capped_gpu(train) if rig.is_gpu else _refusing_cpu(train, model)
    error = max(_difference(model, a, b) for (a, _), (b, _) in zip(cramped, roomy, strict=True))
    return count > 0 and error < 0.02, {"refused_allocations": count, "error": error}


@as_on_a_gpu()
def launches_do_not_grow_with_adapters(rig: Rig) -> Verdict:
    """Counts the kernel launches of a pass and its update, mid-training and at full depth."""
    model, figures = PackedModel(rig.model()), {}
    for adapters in (1, 64):
        trainer, passes = Trainer(model, rig.recipe(passes=2, batch_size=1), 1 << 20), []
        datasets = [replace(each, texts=[]) for each in _datasets(rig, adapters, pairs=3)]
        with counting() as counts:
            next(trainer.fit(datasets, lambda _, p=passes, c=counts: p.append(replace(c))))
        figures[f"launches_{adapters}"] = passes[2].launches - passes[1].launches
        figures[f"syncs_{adapters}"] = passes[2].syncs - passes[1].syncs
    steady = figures["launches_64"] <= 1.1 * figures["launches_1"]
    return steady and max(figures["syncs_1"], figures["syncs_64"]) <= 3, figures


def _datasets(rig: Rig, count: int, pairs: int) -> list[AdapterDataset]:
    cut = (
        replace(each, pairs=each.pairs[:: len(each.pairs) // pairs][:pairs])
        for each in AUGMENTATIONS
    )
    chosen = enumerate(islice(cycle(cut), count))
    return [AdapterDataset.of(each, rig.chat, seed, rig.recipe()) for seed, each in chosen]


def _fit(
    model: PackedModel, recipe: Train, datasets: list[AdapterDataset], tokens: int | None = None
) -> list[tuple[Adapter, Fit]]:
    results = Trainer(model, recipe, tokens).fit(datasets, lambda done: None)
    return [(adapter, fit) for _, adapter, fit in sorted(results, key=lambda each: each[0])]


def _difference(model: PackedModel, adapter: Adapter, expected: Adapter) -> float:
    """Returns the adapters' distance, as a share of what training has changed."""
    ours_rp, theirs_rp = (model.layout.from_adapter(each).float() for each in (adapter, expected))
    learned_rp = theirs_rp - model.layout.initial(expected.rank, 0)
    return ((ours_rp - theirs_rp).norm() / learned_rp.norm()).item()


def gradients(model: PackedModel, weights_srp: Tensor, batches: list[list[Sample]]) -> Tensor:
    weights_srp = weights_srp.to(model.base.device).requires_grad_()
    row = pack(list(map(as_trees, batches)), range(len(batches)), model.base.device)
    loss_l = model.losses(weights_srp, 2, row)
    return torch.autograd.grad((loss_l * row.shares_l).sum(), weights_srp)[0]


def probe_batches(rig: Rig) -> list[list[Sample]]:
    datasets = _datasets(rig, 3, pairs=4)
    return [datasets[0].batched, datasets[1].texts[:1], datasets[2].batched]


def gradient_error(rig: Rig, plain: Any, model: PackedModel) -> float:
    batches = probe_batches(rig)
    adapters = [random_adapter(plain, seed) for seed in range(len(batches))]
    weights_srp = torch.stack([model.layout.from_adapter(adapter) for adapter in adapters])
    ours_srp = gradients(model, weights_srp, batches).cpu()
    peft, errors = PlainPeft(plain, rig.recipe(rank=4, alpha=8)), []
    for ours_rp, adapter, samples in zip(ours_srp, adapters, batches, strict=True):
        peft.load(adapter)
        peft.backward(samples)
        named = {
            n: p.grad.float().cpu() for n, p in peft.model.named_parameters() if p.requires_grad
        }
        tensors = {n: t.numpy() for n, t in get_peft_model_state_dict(peft.model, named).items()}
        theirs_rp = model.layout.from_adapter(Adapter.from_peft(tensors, {"lora_alpha": 8}))
        errors.append(((ours_rp - theirs_rp).norm() / theirs_rp.norm()).item())
        peft.model.zero_grad()
    return max(errors) if all(map(math.isfinite, errors)) else math.inf


def _capped_gpu(train: Callable[[], Any]) -> tuple[Any, Any, int]:
    """Trains freely, then in four fifths of the memory that that took. Counts the refusals."""
    torch.cuda.reset_peak_memory_stats()
    before, roomy = torch.cuda.memory_allocated(), train()
    cap = before + 0.8 * (torch.cuda.max_memory_allocated() - before)
    torch.cuda.empty_cache()
    torch.cuda.reset_accumulated_memory_stats()
    torch.cuda.set_per_process_memory_fraction(cap / torch.cuda.mem_get_info()[1])
    try:
        return roomy, train(), torch.cuda.memory_stats()["num_ooms"]
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def _refusing_cpu(train: Callable[[], Any], model: PackedModel) -> tuple[Any, Any, int]:
    """Fails each long pass with a huge allocation, since a CPU's allocator can't be capped."""
    roomy, logits, refused = train(), model.logits, []

    def cramped(weights_srp: Tensor, scale: float, row: Any) -> Tensor:
        if len(row.tokens_t) > 700:
            refused.append(len(row.tokens_t))
            torch.empty(1 << 60, dtype=torch.int8)
        return logits(weights_srp, scale, row)

    with patch.object(model, "logits", cramped):
        return roomy, train(), len(refused)
