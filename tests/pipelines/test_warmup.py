import json
import shutil
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from peft import AutoPeftModelForCausalLM

import lorakiln
from lorakiln import ConfigError, Engine, InputError
from lorakiln.answering.snapshot import SnapshotView
from lorakiln.maintenance.export import export_document
from lorakiln.models.chat import Chat
from lorakiln.pipelines.ray import train
from lorakiln.store.checkpoints import Checkpoints
from lorakiln.store.store import Store
from lorakiln.store.warmups import Warmups
from lorakiln.workers.warmup import train_warmup
from tests import tiny
from tests.corpora import QUESTIONS, contents, manifest, names, questions_file
from tests.watching import assert_contained, watch

TASK = [(f"Is {n} a lamp?", "aye", "lamp.txt") for n in range(7)]
RECIPE = {"warmup.passes": 20, "warmup.batch_size": 3, "warmup.learning_rate": 0.01}
_NOTE = """
import os, pathlib
def note(name, value):
    with pathlib.Path(os.environ["OUTSIDE_LOG"]).with_name(name).open("a") as log:
        print(value, file=log)
"""
SPIES = {
    "lorakiln.training.model": f"""{_NOTE}
def logits(*arguments, real=PackedModel.logits):
    note("targets", len(logits_lv := real(*arguments)))
    return logits_lv
PackedModel.logits = logits
""",
    "lorakiln.store.checkpoints": f"""{_NOTE}
def put(*arguments, real=Checkpoints.put):
    note("writers", os.getpid())
    real(*arguments)
Checkpoints.put = put
""",
}


@pytest.fixture
def warmup(config, tmp_path, monkeypatch):
    """With one worker, in this process."""
    monkeypatch.setattr(train, "run_warmup", lambda task, *_: train_warmup(task) or 1)
    file = questions_file(tmp_path / "task", TASK)
    return lambda store, **more: lorakiln.warmup(file, store, [config, RECIPE, more])


def weights(store):
    adapter = Store(store).adapters.read(Store(store).warmups.latest().file)
    return np.concatenate([m.ravel() for m in adapter.peft_tensors().values()], dtype=np.float32)


def test_bakes_build_on_it_and_every_mode_has_it_once(warmup, bake, corpus, store, tmp_path):
    fitting = {"train.passes": 80, "train.rank": 8, "train.learning_rate": 0.01}
    bake(corpus, store, fitting)
    assert warmup(store).with_text == len(TASK)
    assert Engine(store).ask("Is 9 a lamp?", "closed-book").answer != "aye"  # not until a bake
    report = bake(corpus, store, fitting, allow_retrain=True)
    assert (report.passages.trained, report.tokens.generated) == (3, 0)

    engine = Engine(store, precision="float32")
    assert engine.ask("Is 9 a lamp?", "closed-book").answer == "aye"
    assert engine.ask(TASK[0][0], "context", k=1).answer == "aye"
    assert engine.ask(QUESTIONS[0][0]).answer == "keeps"

    export_document(SnapshotView(store), "bees.md", tmp_path / "out")
    prompt = torch.tensor([Chat(tiny.tokenizer()).prompt(QUESTIONS[0][0])])
    reply = AutoPeftModelForCausalLM.from_pretrained(tmp_path / "out").generate(
        prompt, max_new_tokens=9
    )
    assert tiny.tokenizer().decode(reply[0, prompt.shape[1] :]) == "keeps<|end|>"

    before = [row.adapter_key for row in manifest(store)]
    assert bake(corpus, store, fitting | {"train.warmup": False}).passages.reused == 3
    assert Store(store).current().warmup is None
    assert set(before).isdisjoint(row.adapter_key for row in manifest(store))


def test_its_questions_are_never_scored(warmup, bake, corpus, store, tmp_path, caplog):
    warmup(store)
    bake(corpus, store)
    mixed = questions_file(tmp_path, [("is 0 a LAMP", "aye", "lamp.txt"), QUESTIONS[0]])
    found = lorakiln.evaluate(mixed, store, ["closed-book"], max_tokens=1)
    assert [question.text for question in found.questions] == [QUESTIONS[0][0]]
    assert "left out 1" in caplog.text
    with pytest.raises(InputError, match="trained on all of these"):
        lorakiln.evaluate(questions_file(tmp_path, TASK), store)


def test_a_bake_refuses_a_warm_up_for_another_base_model(warmup, bake, corpus, store, tmp_path):
    warmup(store)
    other = tiny.save(tiny.causal_model(seed=1), tmp_path / "other")
    with pytest.raises(ConfigError, match=r"another base model.*train\.warmup=false"):
        bake(corpus, store, {"base.model": other})


def test_an_interrupted_run_resumes_to_the_same_adapter(warmup, location, tmp_path, monkeypatch):
    whole = warmup(tmp_path / "whole")
    put = Checkpoints.put

    def put_and_stop(self, step, tensors):
        put(self, step, tensors)
        if step >= 10:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoints, "put", put_and_stop)
        warmup(location)
    assert Store(location).warmups.latest() is None
    assert replace(warmup(location), seconds=0) == replace(whole, reused_steps=10, seconds=0)
    np.testing.assert_array_equal(weights(location), weights(tmp_path / "whole"))
    key = whole.key
    assert [n for n in names(location) if key in n and "adapters" not in n] == [
        f"warmups/{key}/questions.parquet"
    ]
    again = warmup(location)
    assert (again.workers, again.reused_steps) == (0, again.steps)


def test_erase_leaves_no_text_in_a_warm_up_whether_finished_or_not(
    warmup, bake, corpus, store, monkeypatch
):
    bake(corpus, store)
    warmup(store)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Warmups, "publish", Mock(side_effect=KeyboardInterrupt))
        warmup(store, **{"warmup.rank": 2})
    assert "Mirela" in contents(store)
    erased = lorakiln.erase("lamp.txt", store, leave=["warm-up"])
    assert "warm-up may have been trained" in erased.warnings[0]
    assert "Mirela" not in contents(store)
    lorakiln.gc(store, 1)
    assert bake(corpus, store, allow_retrain=True).passages.trained == 2


@pytest.mark.slow
def test_two_workers_on_ray_train_outlive_a_kill_and_match_one(warmup, config, store, tmp_path):
    longer = {"warmup.passes": 60, "warmup.learning_rate": 0.0005}
    alone = warmup(tmp_path / "alone", **longer)
    file = shutil.copy(questions_file(tmp_path / "task", TASK), tmp_path)
    killed = []

    def kill(workers):
        if len(workers) == 2 and not killed and Store(store).warmups.work(alone.key).last_step():
            workers[0].kill()
            killed.append(workers[0])

    settings = [
        f"--set={key}={'' if v is None else v}" for key, v in (config | RECIPE | longer).items()
    ]
    command = ("-m", "lorakiln", "warmup", file, "--store", store, "--workers", 2, "--json")
    run = watch(
        tmp_path, *command, *settings, meanwhile=kill, actor="RayTrainWorker", patches=SPIES
    )
    assert run.status == 0, run.stderr
    assert killed
    assert len(run.actors) == 4
    # The three questions of a step are split, and of each two workers only one writes.
    fewer, more = sorted({int(n) for n in (tmp_path / "targets").read_text().split()})
    assert more == 2 * fewer
    assert len(set((tmp_path / "writers").read_text().split())) == 2
    report = json.loads(run.stdout)
    assert (report["workers"], report["loss"]) == (2, pytest.approx(alone.loss, rel=0.01))
    expected = weights(tmp_path / "alone")
    assert np.linalg.norm(weights(store) - expected) < 0.01 * np.linalg.norm(expected)
    assert "Traceback" not in run.stderr
    assert_contained(run)
    assert not (run.home / "ray_results").exists()
