"""Augments passages. A task's key is a passage's text key, and its input the file that has it."""

import time
from collections.abc import Iterator

from lorakiln.models.augmenter import Augmenter
from lorakiln.models.hub import find_exactly
from lorakiln.models.writer import Writer
from lorakiln.schemas.work import Advance, Outcome, Setup, Task
from lorakiln.store.parallel import in_parallel
from lorakiln.store.store import Store
from lorakiln.workers.isolation import isolated


class AugmentWorker:
    def __init__(self, setup: Setup) -> None:
        self._store = Store(setup.store)
        self._keys = setup.keys
        self._augmenter = Augmenter(writer := _writer(setup), setup.config.augment)
        self._group_requests = 4 * writer.at_once

    def __call__(self, tasks: list[Task], advance: Advance, until: float) -> list[Outcome]:
        # An actor that died on these tasks may have finished some.
        keys = [self._keys.augmentation(task.key) for task in tasks]
        done = dict(zip(keys, in_parallel(self._store.augmentations.has, keys), strict=True))
        outcomes = [Outcome(t.key) for t, key in zip(tasks, keys, strict=True) if done[key]]
        advance(len(outcomes))
        tasks = [task for task, key in zip(tasks, keys, strict=True) if not done[key]]
        files = {task.inputs[0] for task in tasks}
        passages = {p.key: p for file in files for p in self._store.parts.passages(file)}

        def augment(group: list[Task]) -> Iterator[Outcome]:
            keyed = [(self._keys.augmentation(task.key), passages[task.key]) for task in group]
            results = self._augmenter.augment(keyed)
            for (key, passage), (augmentation, tokens) in zip(keyed, results, strict=True):
                self._store.augmentations.put(key, augmentation)
                yield Outcome(passage.key, tokens)

        # Groups are just large enough to keep the model busy, so that little is ever unsaved.
        group, requests = [], 0
        for task in tasks:
            group.append(task)
            requests += self._augmenter.requests(passages[task.key])
            if requests >= self._group_requests or task is tasks[-1]:
                outcomes += isolated(group, augment)
                advance(len(group))
                group, requests = [], 0
                if time.time() >= until:
                    break
        return outcomes


def _writer(setup: Setup) -> Writer:
    """Each kind imports a large library that the other doesn't need."""
    recipe, resources = setup.config.augment, setup.config.resources
    if recipe.endpoint:
        from lorakiln.models.endpoint_writer import EndpointWriter

        return EndpointWriter(recipe, resources)
    from lorakiln.models.local_writer import LocalWriter

    files = find_exactly(recipe, setup.fingerprints.augment, "augmenter")
    return LocalWriter(files.folder, recipe, resources)
