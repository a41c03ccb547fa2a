"""The compiled pass, packed as on a GPU. Only the GPU check generates kernels."""

import math
from dataclasses import replace

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.fx.experimental.proxy_tensor import make_fx

from lorakiln.training import compilation, packing
from lorakiln.training.compilation import COMPILED, EAGER, GRAPHED, Tuning
from lorakiln.training.model import PackedModel
from lorakiln.training.trainer import Trainer
from tests import tiny
from tests.training.test_trainer import assert_close, dataset, new_model, recipe, train_with_peft

AT_ONCE = Tuning(after=0, gain=-math.inf, backend="aot_eager")
"""Takes every path that agrees, however slow."""


@pytest.fixture(autouse=True)
def _as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(packing, "BUCKETED_ON", ("cpu", "cuda"))
    monkeypatch.setattr("lorakiln.training.model.kernels_for", lambda device, dtype: None)


@pytest.fixture
def replayed(monkeypatch):
    """Stands in for CUDA graphs, and like them replays operators without running any Python.

    Tracing raises if the host reads a tensor. Nothing compiles, so the eager pass is recorded.
    """

    def record(path, samples, num_warmup_iters):
        def both(gradient_l, *tensors):
            loss_l = path(*tensors)
            return loss_l, torch.autograd.grad(loss_l, tensors[0], gradient_l)[0]

        ones_l = torch.ones_like(path(*samples))
        graph = make_fx(both)(ones_l, *samples)

        class Replay(torch.autograd.Function):
            @staticmethod
            def forward(ctx, *tensors):
                ctx.tensors = tensors
                return graph(ones_l, *tensors)[0]

            @staticmethod
            def backward(ctx, gradient_l):
                return graph(gradient_l, *ctx.tensors)[1], *[None] * (len(samples) - 1)

        return Replay.apply

    monkeypatch.setattr(compilation, "GRAPHED_ON", ("cpu", "cuda"))
    monkeypatch.setattr(torch.cuda, "make_graphed_callables", record)
    monkeypatch.setattr(torch.cuda, "set_sync_debug_mode", lambda mode: None)
    return replace(AT_ONCE, backend=without_a_compiler)


def without_a_compiler(graph, inputs):
    raise RuntimeError("Failed to find C compiler")


def tuned(tuning, base=None, warmup=None):
    model = PackedModel(base or new_model(), warmup)
    model.compile(tuning)
    return model


def step(model, seed=0, adapters=3, losses=None):
    """Returns the gradient of a pass, whose tokens, weights and scale all depend on the seed."""
    batches = [packing.as_trees(dataset(2, seed + n).batched) for n in range(adapters)]
    row = packing.pack(batches, list(range(adapters)), model.base.device)
    noise = torch.randn(adapters, 2, model.layout.width, generator=torch.manual_seed(seed))
    weights_srp = (noise / 20).to(model.base.device).requires_grad_()
    loss_l = (losses or model.losses)(weights_srp, 1 + seed / 4, row)
    return torch.autograd.grad((loss_l * row.shares_l).sum(), weights_srp)[0]


def assert_trains_as_peft(model, merged=new_model):
    datasets = [dataset(4, seed=1), dataset(4, seed=2)]
    trained = list(Trainer(model, recipe(), None).fit(datasets, lambda done: None))
    assert len(trained) == 2
    for n, adapter, _ in trained:
        assert_close(adapter.peft_tensors(), train_with_peft(merged(), datasets[n], recipe(), 1))


def test_the_whole_pass_is_one_graph():
    model, counter = PackedModel(new_model("qwen2")), CompileCounterWithBackend("aot_eager")
    whole = torch.compile(model.losses, fullgraph=True, dynamic=False, backend=counter)
    torch.testing.assert_close(step(model, losses=whole), step(model))
    assert counter.frame_count == 1


@pytest.mark.parametrize(("family", "graphs"), [("llama", 3), ("gemma2", 5)])
def test_layers_adapters_and_steps_share_their_graphs(family, graphs):
    """The loss has a graph. Each kind of layer has two, since the first makes the kind's mask."""
    settings = tiny.ARCHITECTURES[family] | {"num_hidden_layers": 6}
    eager, counter = (
        PackedModel(tiny.causal_model(family, **settings)),
        CompileCounterWithBackend("aot_eager"),
    )
    model = tuned(replace(AT_ONCE, backend=counter), tiny.causal_model(family, **settings))
    for seed, adapters in enumerate([3, 2, 4, 3]):
        torch.testing.assert_close(
            step(model, seed, adapters), step(eager, seed, adapters), atol=1e-4, rtol=1e-3
        )
        assert counter.frame_count == graphs
    assert (model.device.backend, model.device.fallback) == (COMPILED, None)


def test_compiled_training_on_a_warm_up_equals_pefts():
    warmup = tiny.random_adapter(new_model(), 1, rank=3)
    model = tuned(AT_ONCE, warmup=warmup)
    assert_trains_as_peft(model, lambda: tiny.with_peft(new_model(), warmup).merge_and_unload())
    assert (model.device.backend, model.device.fallback) == (COMPILED, None)


def test_a_pass_that_was_recorded_once_trains_as_peft_does(replayed):
    assert_trains_as_peft(model := tuned(replayed))
    assert model.device.backend == GRAPHED


def test_only_shapes_that_recur_are_tried_and_only_so_many(replayed):
    model = tuned(replace(replayed, after=2, shapes=1))
    for adapters, trials in [(1, 0), (3, 0), (3, 0), (1, 0), (3, 1), (1, 1)]:
        step(model, adapters=adapters)
        assert len(model.tuner.trials) == trials


def test_a_path_that_is_no_faster_is_not_taken_or_kept(replayed):
    step(model := tuned(replace(replayed, gain=1)))
    (trial,) = model.tuner.trials.values()
    assert (trial.chosen, [*trial.passes], [*trial.seconds]) == (EAGER, [EAGER], [EAGER, GRAPHED])
    assert model.device.backend is None


def miscompiled(graph, inputs):
    return lambda *tensors: [
        each * 2 if each.is_floating_point() else each for each in graph(*tensors)
    ]


@pytest.mark.parametrize(
    ("backend", "why"),
    [(without_a_compiler, "Failed to find C compiler"), (miscompiled, "its losses are off by")],
)
def test_a_compiler_that_fails_or_errs_leaves_training_eager_and_says_why(backend, why):
    assert_trains_as_peft(model := tuned(replace(AT_ONCE, backend=backend)))
    assert model.device.backend != COMPILED
    assert model.device.fallback.startswith(f"trains without torch.compile ({why}")


def test_a_pass_that_reads_from_the_device_is_not_recorded(replayed):
    rope = {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}
    step(model := tuned(replayed, tiny.causal_model(rope_parameters=rope)))
    assert model.device.backend is None
    assert "trains without CUDA graphs" in model.device.fallback


def test_out_of_memory_takes_the_graphs_before_it_shrinks_the_pass(replayed, monkeypatch):
    model, widths = tuned(replayed), []
    losses = model.losses

    def cramped(weights_srp, scale, row):
        if model.device.backend == GRAPHED:
            raise torch.OutOfMemoryError("CUDA out of memory")
        widths.append(len(row.bounds) - 1)
        return losses(weights_srp, scale, row)

    monkeypatch.setattr(model, "losses", cramped)
    assert_trains_as_peft(model)
    assert set(widths) == {2}
    assert "trains without CUDA graphs (a pass needed their memory)" in model.device.fallback


@pytest.mark.parametrize("allowed", [True, False])
def test_a_bake_reports_what_it_could_not_compile(allowed, bake, corpus, store, monkeypatch):
    tuning = replace(AT_ONCE, backend=without_a_compiler)
    monkeypatch.setattr("lorakiln.workers.train.Tuning", lambda: tuning)
    report = bake(corpus, store, {} if allowed else {"resources.compile": False})
    assert report.passages.trained == 3
    why = "trains without torch.compile (Failed to find C compiler)"
    assert report.devices["train"].fallback == (why if allowed else None)
    assert bake(corpus, store, {"resources.compile": not allowed}).passages.trained == 0


def test_exact_shapes_and_padded_batches_are_never_compiled(monkeypatch):
    assert tuned(AT_ONCE, new_model("bloom")).tuner is None
    monkeypatch.setattr(packing, "BUCKETED_ON", ())
    assert tuned(AT_ONCE).tuner is None
