import time
from collections import Counter
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from peft import get_peft_model_state_dict

from lorakiln.models.chat import Chat, Sample
from lorakiln.models.hardware import best_device, compute_dtype
from lorakiln.models.lora import AdapterLayout
from lorakiln.schemas.records import Augmentation, Pair
from lorakiln.schemas.settings import resolve
from lorakiln.training import packing, recall
from lorakiln.training.dataset import AdapterDataset
from lorakiln.training.model import PackedModel
from lorakiln.training.optimizer import BETAS, MAX_GRADIENT_NORM
from lorakiln.training.packing import as_trees, pack
from lorakiln.training.trainer import Trainer
from tests import tiny
from tests.corpora import sentences
from tests.tiny import ARCHITECTURES, with_peft

CHAT = Chat(tiny.tokenizer())


def recipe(**changes):
    short = {"rank": 2, "learning_rate": 0.002, "passes": 2, "batch_size": 2, "max_rounds": 1}
    return resolve("laptop", None, {"train": short | changes}).train


def dataset(pairs, seed):
    text, *questions = sentences(pairs + 1, seed)
    made = [Pair(q[: 8 + 9 * i], q.split()[-1]) for i, q in enumerate(questions)]
    return AdapterDataset.of(Augmentation("Title", text, [], made), CHAT, seed, recipe())


def new_model(architecture="llama"):
    return tiny.family(architecture).to(best_device())


def train(model, datasets, recipe, tokens_per_pass=None):
    results = Trainer(PackedModel(model), recipe, tokens_per_pass).fit(datasets, lambda done: None)
    return [(adapter, fit) for _, adapter, fit in sorted(results, key=lambda result: result[0])]


def train_with_peft(model, dataset, recipe, rounds):
    """Trains one adapter in padded batches, with the model's own attention and loss."""
    layout = AdapterLayout(model)
    model = with_peft(
        model, layout.to_adapter(layout.initial(recipe.rank, recipe.seed), recipe.alpha)
    )
    parameters = [p for p in model.parameters() if p.requires_grad]
    betas = recipe.momentum, BETAS[1]
    optimizer, limit = torch.optim.Adam(parameters, betas=betas), MAX_GRADIENT_NORM
    if recipe.method == "paper":
        optimizer, limit = torch.optim.AdamW(parameters), torch.inf
    for step in (step for number in range(rounds) for step in dataset.round(number, recipe)):
        tokens = torch.zeros(len(step.samples), max(len(s.tokens) for s in step.samples)).long()
        mask, labels = torch.zeros_like(tokens), torch.full_like(tokens, -100)
        for row, sample in enumerate(step.samples):
            first, end = sample.first_target, len(sample.tokens)
            tokens[row, :end], mask[row, :end] = torch.tensor(sample.tokens), 1
            labels[row, first:end] = tokens[row, first:end]
        batch = {"input_ids": tokens, "attention_mask": mask, "labels": labels}
        model(**{name: value.to(model.device) for name, value in batch.items()}).loss.backward()
        torch.nn.utils.clip_grad_norm_(parameters, limit)
        optimizer.param_groups[0]["lr"] = step.learning_rate
        optimizer.step()
        optimizer.zero_grad()
    return {name: value.cpu().numpy() for name, value in get_peft_model_state_dict(model).items()}


def assert_close(tensors, expected):
    """Compares each matrix to within 0.5% of its norm."""
    assert tensors.keys() == expected.keys()
    for name, matrix in expected.items():
        error = np.linalg.norm(tensors[name].astype(np.float32) - matrix)
        # Adam magnifies rounding: PEFT in float32 can be 0.3% from PEFT in float64.
        assert error < 5e-3 * np.linalg.norm(matrix.astype(np.float32)), name


@pytest.fixture(params=["kernels", "exact shapes", "buckets"])
def shapes(request, monkeypatch):
    """Packs and computes as on an x86 CPU, as on any other, and as on a GPU."""
    monkeypatch.setattr(packing, "BUCKETED_ON", ("cpu", "cuda") * (request.param == "buckets"))
    if request.param != "kernels":
        monkeypatch.setattr("lorakiln.training.model.kernels_for", lambda device, dtype: None)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_each_adapter_equals_what_peft_trains_alone(architecture, shapes):
    datasets = [dataset(5, seed=1), dataset(2, seed=2), dataset(0, seed=3)]
    unreachable = recipe(max_rounds=2, target_recall=1)
    trained = train(new_model(architecture), datasets, unreachable)
    for own, (adapter, _) in zip(datasets, trained, strict=True):
        alone = train_with_peft(new_model(architecture), own, unreachable, 2 if own.pairs else 1)
        assert_close(adapter.peft_tensors(), alone)


@pytest.mark.parametrize(
    ("family", "shapes"),
    [*((family, "kernels") for family in tiny.OTHER_FAMILIES), ("bloom", "buckets")],
    indirect=["shapes"],
)
def test_other_families_train_as_in_peft_too(family, shapes):
    datasets = [dataset(3, seed=1), dataset(1, seed=2)]
    trained = train(new_model(family), datasets, short := recipe(passes=1))
    for own, (adapter, _) in zip(datasets, trained, strict=True):
        assert_close(adapter.peft_tensors(), train_with_peft(new_model(family), own, short, 1))


def test_grouping_by_prefix_computes_fewer_tokens_of_the_same_samples():
    starts = ("Who built", "When did they build", "Why is there")
    pairs = [Pair(f"{start} the mill {n}?", "so") for n in range(4) for start in starts]
    own = AdapterDataset.of(Augmentation("", "A mill.", [], pairs), CHAT, 0, recipe())
    mixed, grouped = (own.round(0, recipe(group_by_prefix=each)) for each in (False, True))
    samples = [Counter(s for step in steps for s in step.samples) for steps in (mixed, grouped)]
    assert samples[0] == samples[1]
    assert sum(len(s.trees) for s in grouped) < 0.95 * sum(len(s.trees) for s in mixed)


def test_another_momentum_is_adams(shapes):
    own, brisk = dataset(5, seed=1), recipe(momentum=0.5)
    [(adapter, _)] = train(new_model(), [own], brisk)
    assert_close(adapter.peft_tensors(), train_with_peft(new_model(), own, brisk, 1))


@pytest.mark.parametrize("tokens_per_pass", [1, 300, 5000])
def test_batch_mates_and_the_size_of_a_pass_change_nothing(tokens_per_pass, shapes):
    own = dataset(4, seed=1)
    [(alone, alone_fit)] = train(new_model(), [own], recipe())
    crowd = [dataset(7, seed=2), own, dataset(1, seed=3), dataset(3, seed=4)]
    adapter, fit = train(new_model(), crowd, recipe(), tokens_per_pass)[1]
    assert_close(adapter.peft_tensors(), alone.peft_tensors())
    assert fit == replace(alone_fit, loss=pytest.approx(alone_fit.loss, rel=1e-4))


def test_adapters_share_passes_with_no_padding_and_no_needless_logits():
    model, datasets = new_model(), [dataset(4, seed) for seed in range(3)]
    rows, trainer = {"tokens": [], "logits": []}, Trainer(PackedModel(model), recipe(), None)
    for name, module in {"tokens": model.model.layers[0].mlp, "logits": model.lm_head}.items():
        module.register_forward_hook(
            lambda _, inputs, out, seen=rows[name]: (
                seen.append(out.shape[1]) if torch.is_grad_enabled() else None
            )
        )
    fits = [fit for _, _, fit in trainer.fit(datasets, lambda done: None)]
    samples = [s for c in datasets for step in c.round(0, recipe()) for s in step.samples]
    assert len(rows["tokens"]) == fits[0].steps == 6
    assert sum(len(s.tokens) - 1 for s in samples) == sum(f.tokens for f in fits)
    steps = [step.samples for c in datasets for step in c.round(0, recipe())]
    starts = [{s.tokens[:n] for s in step for n in range(1, len(s.tokens))} for step in steps]
    assert sum(map(len, starts)) <= sum(rows["tokens"]) < sum(f.tokens for f in fits)
    assert sum(rows["logits"]) == sum(len(s.tokens) - s.first_target for s in samples)


def test_progress_adds_up_to_the_adapters_however_many_rounds_they_take():
    heard, datasets = [], [dataset(3, seed=1), dataset(0, seed=2)]
    list(Trainer(PackedModel(new_model()), recipe(max_rounds=3), None).fit(datasets, heard.append))
    assert sum(heard) == pytest.approx(2)
    assert sum(heard[:-1]) < 1.9


def test_the_base_is_left_as_it_was():
    model = new_model().requires_grad_(False)
    train(model, [dataset(3, seed=1)], recipe())
    weights = {name.replace(".base.", "."): each for name, each in model.state_dict().items()}
    torch.testing.assert_close(weights, dict(new_model().state_dict()), rtol=0, atol=0)
    assert not any(module._forward_hooks for module in model.modules())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_an_adapter_trains_until_it_fits_and_no_longer(dtype):
    own = replace(dataset(3, seed=1), texts=[])
    patient = recipe(rank=8, learning_rate=0.005, passes=6, target_recall=1, max_rounds=50)
    [(_, fit)] = train(new_model().to(dtype), [own], patient)
    assert fit.recall == 1
    rounds = 1 + (fit.steps - 12) // 6
    assert 1 < rounds < 50
    [(_, earlier)] = train(
        new_model().to(dtype), [own], patient.model_copy(update={"max_rounds": rounds - 1})
    )
    assert earlier.recall < 1


def test_recall_is_the_share_of_pairs_that_greedy_decoding_answers(shapes):
    own = replace(dataset(8, seed=1), texts=[])
    [(adapter, fit)] = train(new_model(), [own], recipe(rank=8, learning_rate=0.005, passes=9), 100)
    model, right = with_peft(new_model(), adapter), 0
    for pair in own.pairs:
        prompt = torch.tensor([pair.tokens[: pair.first_target]], device=model.device)
        right += (
            tuple(model.generate(prompt, max_length=len(pair.tokens))[0].tolist()) == pair.tokens
        )
    assert 0 < right < 8
    assert fit.recall == right / 8


def test_the_papers_recipe_has_five_samples_with_loss_on_all_tokens_at_a_constant_rate():
    paper = resolve("paper", None, None).train
    pairs = [Pair(f"Question {n}?", f"answer {n}") for n in range(3)]
    own = AdapterDataset.of(Augmentation("", "Original.", ["Rewritten."], pairs), CHAT, 0, paper)
    texts = [CHAT.tokenizer.decode(sample.tokens) for sample in own.batched]
    assert [("Original." in t, "Rewritten." in t, t.partition("?")[0][-1]) for t in texts] == [
        *((True, False, "0"), (False, True, "0"), (True, False, "1"), (False, True, "1")),
        (False, False, "2"),
    ]
    steps = own.round(0, paper)
    assert [(len(s.samples), s.samples[0].first_target, s.learning_rate) for s in steps] == [
        (1, 1, 0.0003)
    ] * 10
    [(adapter, fit)] = train(new_model(), [own], paper)
    assert (adapter.rank, adapter.alpha, fit.steps, fit.pairs) == (2, 32, 10, 3)
    fast = paper.model_copy(update={"learning_rate": 0.05, "alpha": 0.1})  # so that decay shows
    [(adapter, _)] = train(new_model(), [own], fast)
    assert_close(adapter.peft_tensors(), train_with_peft(new_model(), own, fast, 1))


def test_probes_are_measured_and_change_nothing():
    own = dataset(3, seed=1)
    probed = replace(own, probes=[own.pairs[0], CHAT.pair("Unheard of?", "quite so")])
    fitting = recipe(rank=8, learning_rate=0.005, passes=40)
    (plain, _), (adapter, fit) = train(new_model(), [own, probed], fitting)
    assert (fit.recall, fit.probes, fit.probe_recall) == (1, 2, 0.5)
    assert_close(adapter.peft_tensors(), plain.peft_tensors())


def test_a_loss_that_is_not_finite_is_an_error():
    trainer = Trainer(PackedModel(model := new_model()), recipe(), None)
    model.lm_head.weight.data[0] = torch.nan
    with pytest.raises(FloatingPointError):
        next(trainer.fit([dataset(2, seed=1)], lambda done: None))


@pytest.mark.parametrize(
    ("flags", "dtype"), [({"avx2": True}, torch.float32), ({"avx512_bf16": True}, torch.bfloat16)]
)
def test_bfloat16_is_chosen_only_where_it_is_native(monkeypatch, flags, dtype):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: flags)
    assert compute_dtype("auto", torch.device("cpu")) == dtype
    assert compute_dtype("float32", torch.device("cpu")) == torch.float32


def test_out_of_memory_shrinks_the_pass_and_changes_no_adapter(monkeypatch):
    datasets = [dataset(4, seed) for seed in range(5)]
    expected = train(new_model(), datasets, recipe())
    logits, refused = PackedModel.logits, []

    def cramped(model, weights, scale, row):
        if len(row.bounds) - 1 > 2:
            refused.append(len(row.bounds) - 1)
            torch.empty(1 << 60, dtype=torch.int8, device=weights.device)
        return logits(model, weights, scale, row)

    monkeypatch.setattr(PackedModel, "logits", cramped)
    for (ours, fit), (theirs, whole) in zip(
        train(new_model(), datasets, recipe()), expected, strict=True
    ):
        assert (fit.steps, fit.loss) == (whole.steps, pytest.approx(whole.loss, rel=1e-3))
        for name, matrix in ours.peft_tensors().items():
            np.testing.assert_allclose(matrix, theirs.peft_tensors()[name], atol=1e-3)
    assert 0 < len(refused) < 5


def test_adapters_finish_one_after_another_and_none_begins_too_late():
    datasets, progress = [dataset(4, seed) for seed in range(8)], []
    trainer = Trainer(PackedModel(new_model()), recipe(), tokens_per_pass=150)
    next(trainer.fit(datasets, progress.append))
    assert sum(progress) < 4
    assert len(list(trainer.fit(datasets, progress.append, until=0))) == 1
    assert len(list(trainer.fit(datasets, progress.append, until=time.time() + 9999))) == 8


def test_samples_that_share_their_starts_get_the_logits_that_each_gets_alone(shapes):
    rows = [
        (1, 5, 6, 7, 8),
        (1, 5, 6),
        (1, 5, 6, 7, 8),
        (1, 5, 9, 7, 8, 4),
        (3, 5),
        (1, *range(9, 200)),
    ]
    batches = [[Sample(row, 1) for row in rows], [Sample(rows[0], 3)]]
    model = new_model("mistral")
    ordered = [*sorted(batches[0], key=lambda sample: sample.tokens[:-1]), *batches[1]]
    alone = [
        model(torch.tensor([s.tokens[:-1]], device=model.device)).logits[0, s.first_target - 1 :]
        for s in ordered
    ]
    trees, ours = list(map(as_trees, batches)), PackedModel(model)
    assert sum(map(len, trees)) == 7 + 191 + 1 + 4
    row = pack(trees, [0, 0], model.device)
    packed = ours.logits(ours.layout.initial(1, 0)[None].to(model.device), 1, row)[: row.bounds[-1]]
    torch.testing.assert_close(packed, torch.cat(alone), atol=1e-4, rtol=1e-4)


def passes_of(model, datasets, recipe, tokens_per_pass):
    """Returns the row of each pass of training, and of each pass of a check."""
    packed, rows = PackedModel(model), {True: [], False: []}
    logits = packed.logits
    packed.logits = lambda *given: rows[torch.is_grad_enabled()].append(given[2]) or logits(*given)
    list(Trainer(packed, recipe, tokens_per_pass).fit(datasets, lambda done: None))
    return rows[True], rows[False]


def test_with_buckets_a_shard_has_few_shapes_and_full_passes(monkeypatch):
    monkeypatch.setattr(packing, "BUCKETED_ON", ("cpu", "cuda"))
    datasets = [dataset(2 + seed % 7, seed) for seed in range(96)]
    rows, _ = passes_of(new_model(), datasets, recipe(), 2048)
    shapes = {
        (row.tokens_t.shape, row.slots_cg.shape, row.targets_l.shape, row.blocks.tokens[0].shape)
        for row in rows
    }
    assert len(rows) > 25
    assert len(shapes) <= 6
    assert sum((row.column_t >= 0).sum() for row in rows) > 0.9 * sum(len(r.tokens_t) for r in rows)


def test_adapters_share_their_checks_of_recall():
    datasets = [dataset(2 + seed % 3, seed) for seed in range(24)]
    _, checks = passes_of(new_model(), datasets, recipe(), 2048)
    assert len(checks) <= 4


def test_a_warm_up_acts_as_if_it_were_merged_into_the_base(shapes):
    warmup, own = tiny.random_adapter(new_model(), 1, rank=3), dataset(3, seed=1)
    trainer = Trainer(PackedModel(new_model(), warmup), recipe(), None)
    found = {n: each for n, each, _ in trainer.fit([own, dataset(5, 2)], lambda done: None)}
    merged = with_peft(new_model(), warmup).merge_and_unload()
    assert_close(found[0].peft_tensors(), train_with_peft(merged, own, recipe(), 1))


def test_a_step_that_never_fits_in_memory_is_an_error_and_spares_the_next_shard(monkeypatch):
    trainer, datasets = Trainer(PackedModel(new_model()), recipe(), None), [dataset(2, 1)] * 3
    for where in ((PackedModel, "logits"), (recall, "as_trees")):  # in training, and in a check
        with monkeypatch.context() as patch, pytest.raises(MemoryError):
            patch.setattr(*where, Mock(side_effect=MemoryError))
            list(trainer.fit(datasets, lambda done: None))
        assert len(list(trainer.fit(datasets, lambda done: None))) == 3
