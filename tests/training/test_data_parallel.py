"""The one adapter of the scope `corpus`, packed as on a GPU."""

import numpy as np
import pytest
import torch

from lorakiln.models.lora import MultiLoRA
from lorakiln.training import packing
from lorakiln.training.model import PackedModel
from tests.pipelines.test_scopes import CORPUS, weights
from tests.training.test_trainer import dataset, new_model, recipe

SETTINGS = CORPUS | {"train.learning_rate": 0.0005, "train.batch_size": 8}


@pytest.fixture(autouse=True)
def _bucketed(monkeypatch):
    monkeypatch.setattr(packing, "BUCKETED_ON", ("cpu", "cuda"))


@pytest.mark.parametrize("batches", [1, 2], ids=["a step", "a check of pairs and probes"])
def test_a_lone_adapter_is_held_once_however_long_its_pass(batches, monkeypatch):
    samples = [s for seed in range(12) for s in dataset(6, seed).batched]
    model, held, real = PackedModel(new_model()), [], MultiLoRA.applied
    monkeypatch.setattr(MultiLoRA, "applied", lambda s, w, g: held.append(w) or real(s, w, g))
    row = packing.pack([packing.as_trees(samples)] * batches, [0] * batches, model.base.device)
    weights_srp = model.layout.initial(recipe().rank, 0)[None].to(model.base.device)
    model.logits(weights_srp, 1, row)
    assert len(row.tokens_t) > 1024
    assert held[0].shape == weights_srp.shape


@pytest.mark.parametrize("limit", ["memory", "setting"])
def test_a_step_that_is_too_large_takes_several_passes_to_the_same_adapter(
    limit, bake, corpus, store, tmp_path, monkeypatch
):
    whole = bake(corpus, tmp_path / "whole", SETTINGS)
    real, refused = PackedModel.logits, []

    def cramped(model, weights_srp, scale, row):
        if (row.column_t >= 0).sum() > 50 and (row.positions_t.max() + 1) < (
            row.column_t >= 0
        ).sum():
            refused.append(torch.is_grad_enabled())
            raise torch.OutOfMemoryError("CUDA out of memory")
        return real(model, weights_srp, scale, row)

    monkeypatch.setattr(PackedModel, "logits", cramped)
    given = {"resources.tokens_per_pass": 50} if limit == "setting" else {}
    report = bake(corpus, store, SETTINGS | given)
    assert (report.passages.trained, report.recall) == (3, whole.recall)
    assert bool(refused) == (limit == "memory")
    expected = weights(tmp_path / "whole")
    assert np.linalg.norm(weights(store) - expected) < 0.01 * np.linalg.norm(expected)


def test_the_last_check_of_recall_survives_running_out_of_memory(bake, corpus, store, monkeypatch):
    real, failures = PackedModel.logits, [torch.OutOfMemoryError("CUDA out of memory")]

    def cramped(*arguments):
        if failures and not torch.is_grad_enabled():
            raise failures.pop()
        return real(*arguments)

    monkeypatch.setattr(PackedModel, "logits", cramped)
    assert (bake(corpus, store, SETTINGS).passages.trained, failures) == (3, [])
