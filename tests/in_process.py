"""Calls the real workers in the test's own process, for speed."""

import copy
import time
from contextlib import contextmanager, nullcontext
from functools import cache

import pytest

from lorakiln.augmentation.backends import openai
from lorakiln.models import embedder
from lorakiln.pipelines import bake
from lorakiln.pipelines.executor import StageResult
from lorakiln.pipelines.ray.resources import shard_size
from lorakiln.workers import train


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


@contextmanager
def stages_in_process():
    """Yields a list of the stages that had work."""
    executor = InProcessExecutor()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bake, "open_executor", lambda context, lease: nullcontext(executor))
        yield executor.labels


def load_models_once(patch):
    """For tests of hundreds of bakes, whose models never change."""
    model = cache(train.load_language_model)
    patch.setattr(train, "load_language_model", lambda *given: copy.deepcopy(model(*given)))
    patch.setattr(train.Chat, "load", cache(train.Chat.load))
    patch.setattr(embedder, "Embedder", cache(embedder.Embedder))
    patch.setattr(openai, "OpenAIBackend", cache(openai.OpenAIBackend))
