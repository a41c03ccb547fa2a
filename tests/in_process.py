"""Calls the real workers in the test's own process, for speed."""

import copy
import time
from contextlib import contextmanager
from functools import cache

import pytest

from lorakiln.augmentation.backends import openai
from lorakiln.models import embedder
from lorakiln.pipelines.runner import Runner
from lorakiln.pipelines.sizing import shard_size
from lorakiln.pipelines.stages import StageResult
from lorakiln.workers import train


class _Pools:
    def __init__(self):
        self.labels = []

    def have_room(self, stages, setup, tasks):
        return len(stages) == 1

    def run(self, flow, setup, progress):
        (stage,), tasks, turn = flow.stages, flow.tasks, flow.turn
        self.labels.append(stage.label)
        worker, size = stage.worker()(setup), shard_size(setup.config.resources, [])
        until = min(turn.deadline, time.time() + turn.seconds)
        for start in range(0, len(tasks), size):
            if start and time.time() >= until:
                return
            began = time.time()
            outcomes = worker(tasks[start : start + size], lambda done: None, until)
            yield StageResult(stage.name, outcomes, began, time.time(), worker.device)
        progress.show(len(tasks))


@contextmanager
def stages_in_process():
    """Yields a list of the stages that had work."""
    pools = _Pools()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Runner, "_opened", lambda self, setup: pools)
        yield pools.labels


def load_models_once(patch):
    """For tests of hundreds of bakes, whose models never change."""
    model, tokenizer, chat = cache(train.load_language_model), cache(train.load_tokenizer), {}
    real_chat = train.Chat
    patch.setattr(train, "load_language_model", lambda *given: copy.deepcopy(model(*given)))
    patch.setattr(train, "load_tokenizer", tokenizer)
    patch.setattr(train, "Chat", lambda t: chat.get(id(t)) or chat.setdefault(id(t), real_chat(t)))
    patch.setattr(embedder, "Embedder", cache(embedder.Embedder))
    patch.setattr(openai, "OpenAIBackend", cache(openai.OpenAIBackend))
