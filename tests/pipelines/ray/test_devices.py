"""Bakes on the embedded Ray whose GPU is missing, unwanted or broken. The GPU is make-believe."""

import json

import pytest
import torch

from tests.corpora import manifest
from tests.pipelines.ray.test_embedded import command
from tests.watching import PRETEND_GPU, assert_contained, watch

pytestmark = pytest.mark.slow

# As after a real sticky error, all that the process tries from then on fails too.
BREAKING = """
import os, pathlib
def logits(self, *arguments, real=PackedModel.logits):
    assert os.environ["CUDA_VISIBLE_DEVICES"] == {visible!r}
    log = pathlib.Path(os.environ["OUTSIDE_LOG"]).with_name("broken")
    broken = log.read_text().split() if log.exists() else []
    if len(broken) < {workers} and str(os.getpid()) not in broken:
        log.write_text(" ".join(broken := [*broken, str(os.getpid())]))
    if str(os.getpid()) in broken:
        raise torch.AcceleratorError("CUDA error: an illegal memory access was encountered")
    return real(self, *arguments)
PackedModel.logits = logits
"""


@pytest.fixture(autouse=True)
def _ray_believes_in_a_gpu(monkeypatch):
    monkeypatch.setenv("RAY_OVERRIDE_RESOURCES", '{"GPU": 1}')


def breaking(workers, visible):
    return {"lorakiln.training.model": BREAKING.format(workers=workers, visible=visible)}


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine's GPU is real")
def test_an_actor_that_was_given_a_gpu_and_sees_none_ends_the_bake(tmp_path, corpus, store, config):
    run = watch(tmp_path, *command(corpus, store, config))
    error = json.loads(run.stdout)["error"]
    assert (run.status, error["kind"]) == (2, "config")
    assert "was given a GPU, but torch" in error["message"]
    assert not list(store.glob("adapters/*"))


@pytest.mark.parametrize(
    "failure", ["raise torch.OutOfMemoryError('CUDA out of memory')", "import os; os._exit(137)"]
)
def test_an_actor_without_the_memory_for_its_model_is_worth_retrying(
    tmp_path, corpus, store, config, bake, failure
):
    bake(corpus, store, max_passages=0)
    # The weights have loaded by then.
    patch = f"def at(*arguments):\n    {failure}\nPackedModel.at = at"
    patches = PRETEND_GPU | {"lorakiln.training.model": patch}
    run = watch(tmp_path, *command(corpus, store, config), patches=patches)
    assert run.status == 75, run.stderr
    assert "memory" in json.loads(run.stdout)["error"]["message"]
    assert bake(corpus, store).passages.trained == 3


def test_a_sticky_error_costs_its_actor_and_no_passage(tmp_path, corpus, store, config, bake):
    bake(corpus, store, max_passages=0)
    run = watch(tmp_path, *command(corpus, store, config), patches=PRETEND_GPU | breaking(2, "0"))
    assert run.status == 0, run.stderr
    assert all(row.adapter for row in manifest(store))
    assert run.stderr.count("replacing the train worker") == 2
    assert_contained(run)


def test_a_device_that_keeps_failing_ends_the_bake_and_quarantines_nothing(
    tmp_path, corpus, store, config, bake
):
    bake(corpus, store, max_passages=0)
    off_gpu = config | {"resources.train.gpus": 0}
    run = watch(tmp_path, *command(corpus, store, off_gpu), patches=breaking(99, ""))
    assert run.status == 75, run.stderr
    assert "illegal memory access" in json.loads(run.stdout)["error"]["message"]
    assert bake(corpus, store).passages.trained == 3
