"""Augments passages. A task's key is a passage's text key, and its input the file that has it."""

import time
from collections.abc import Callable, Iterator

from lorakiln.augmentation.augmenter import Augmenter
from lorakiln.augmentation.backends.choice import load_backend, load_judge
from lorakiln.schemas.work import Advance, Outcome, StageContext, Task
from lorakiln.store.parallel import in_parallel
from lorakiln.store.store import Store
from lorakiln.workers.isolation import isolated

AugmentGroup = Callable[[list[Task]], Iterator[Outcome]]


class AugmentWorker:
    def __init__(self, context: StageContext) -> None:
        self._store = Store(context.store)
        self._keys = context.keys
        self._backend = load_backend(context)
        judge = load_judge(context.config, self._backend.follows_instructions)
        self._augmenter = Augmenter(self._backend, context.config.augment, judge)
        self.device = self._backend.device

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
            results = self._augmenter.augment(keyed, advance)
            for (key, passage), (augmentation, tokens) in zip(keyed, results, strict=True):
                self._store.augmentations.put(key, augmentation)
                falls_short = self._augmenter.falls_short(passage, augmentation)
                yield Outcome(passage.key, tokens, falls_short=falls_short)

        requests = {task: self._augmenter.requests(passages[task.key]) for task in tasks}
        return outcomes + self._run(requests, augment, until)

    def _run(self, requests: dict[Task, int], augment: AugmentGroup, until: float) -> list[Outcome]:
        """Runs the tasks in groups just large enough to keep the model busy, and saves each."""
        outcomes: list[Outcome] = []
        group, size = [], 0
        for number, (task, count) in enumerate(requests.items(), 1):
            group.append(task)
            size += count
            if size >= 4 * self._backend.at_once or number == len(requests):
                outcomes += isolated(group, augment)
                group, size = [], 0
                if time.time() >= until:
                    break
        return outcomes
