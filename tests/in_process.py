"""Calls the real workers in the test's own process, for speed."""

import copy
import time
from contextlib import contextmanager, nullcontext
from functools import lru_cache

import pytest

from lorakiln.models import embedder
from lorakiln.models.hub import ModelFiles
from lorakiln.pipelines import bake
from lorakiln.pipelines.executor import StageResult
from lorakiln.pipelines.ray.resources import shard_size
from lorakiln.workers import train
from lorakiln.workers.read import ReadWorker


class InProcessExecutor:
    """Implements `Executor`."""

    def __init__(self):
        self.labels = []

    def have_room(self, stages, context, tasks):
        return len(stages) == 1

    def run(self, run, context, progress):
        (stage,), tasks, budget = run.stages, run.tasks, run.budget
        self.labels.append(stage.label)
        worker, size = stage.worker()(context), shard_size(context.config.resources, [])
        until = min(budget.deadline, time.time() + budget.seconds)
        for start in range(0, len(tasks), size):
            if start and time.time() >= until:
                return
            began = time.time()
            outcomes = worker(tasks[start : start + size], lambda done: None, until)
            yield StageResult(stage.name, outcomes, began, time.time(), worker.device)
        progress.show(len(tasks))

    def read(self, recipe, shards, actors):
        self.labels.append("Reading")
        yield from map(ReadWorker(recipe), shards)


def _once_for_each_model(load):
    """Remembers what `load` makes of a folder, for as long as its files stay the same."""
    remembered = lru_cache(8)(lambda identity, *given: load(*given))
    return lambda folder, *more: remembered(ModelFiles(None, folder).identity(), folder, *more)


_base = _once_for_each_model(train.load_language_model)
_chat = _once_for_each_model(train.Chat.load)
_embedder = _once_for_each_model(embedder.Embedder)


@contextmanager
def stages_in_process():
    """Yields a list of the stages that had work. Their models are loaded once for all tests."""
    executor = InProcessExecutor()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bake, "open_executor", lambda context, lease: nullcontext(executor))
        patch.setattr(train, "load_language_model", lambda *given: copy.deepcopy(_base(*given)))
        patch.setattr(train.Chat, "load", _chat)
        patch.setattr(embedder, "Embedder", _embedder)
        yield executor.labels
