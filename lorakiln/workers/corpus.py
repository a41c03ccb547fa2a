"""Trains the one adapter of the scope `corpus`, as one of several data-parallel processes."""

import math
import random
from collections.abc import Iterator

from lorakiln.models.chat import Sample
from lorakiln.models.hardware import keep_freed_memory, training_tokens
from lorakiln.schemas.records import Fit
from lorakiln.schemas.work import MAX_RANKS, Advance, Outcome, Task
from lorakiln.training.budget import TokenBudget
from lorakiln.training.data_parallel import AdapterLoss, Batch, DataParallelRun, place
from lorakiln.training.dataset import AdapterDataset
from lorakiln.training.recall import recalls
from lorakiln.workers.train import TrainWorker

FEWEST_STEPS = 60
"""A small corpus takes smaller steps, so that an epoch has at least this many."""
CHECKED_PAIRS = 500
"""Recall is measured on a sample of so many pairs, and so many probes."""


class CorpusWorker(TrainWorker):
    def __call__(self, tasks: list[Task], advance: Advance, until: float) -> list[Outcome]:
        """Returns the outcome at rank 0 alone, and none if `until` came first."""
        (task,), is_first = tasks, place()[0] == 0
        checkpoints = self._store.checkpoints(key := self._adapter_key(task))
        if stored := self._store.adapters.find(key):
            return (
                [Outcome(task.key, stored.fit.tokens, stored.file, stored.fit)] if is_first else []
            )
        keep_freed_memory()
        recipe, (dataset,) = self._recipe, self._datasets(tasks)
        batches = dataset.steps_per_epoch(recipe)
        size = max(1, min(batches // FEWEST_STEPS, MAX_RANKS))
        per_epoch = math.ceil(batches / size)
        steps = recipe.passes * per_epoch
        initial_rp = self._model.layout.initial(self._rank(task), recipe.seed)
        budget = TokenBudget(self._tokens_per_pass or training_tokens(self._model.base))
        run = DataParallelRun(
            AdapterLoss(self._model, recipe.alpha, budget),
            initial_rp.to(self._model.base.device),
            recipe.learning_rate,
            steps,
            checkpoints,
            "try a lower train.learning_rate",
        )
        reported = 0

        def on_step(done: int) -> None:
            nonlocal reported
            advance((done - reported) / steps)
            reported = done

        trained = run.train(self._batches(dataset, size), on_step, until)
        if not (trained and is_first):
            return []
        stored_rp, rng = trained.weights.half(), random.Random(dataset.seed)
        pairs, probes = (_sampled(each, rng) for each in (dataset.pairs, dataset.probes))
        scale, checks = recipe.alpha / len(stored_rp), [(0, pairs), (0, probes)]
        found = budget.retry_on_oom(
            lambda: recalls(self._model, stored_rp[None], scale, checks, budget)
        )
        loss = trained.losses_s[-per_epoch:].mean().item()
        fit = Fit(len(dataset.pairs), found[0], loss, steps, trained.tokens, len(probes), found[1])
        outcome = self._put((task, self._model.layout.to_adapter(stored_rp, recipe.alpha), fit))
        checkpoints.clear()
        return [outcome]

    def _batches(self, dataset: AdapterDataset, size: int) -> Iterator[Batch]:
        rng = random.Random(dataset.seed)
        while True:
            epoch = dataset.epoch(self._recipe, rng)
            for start in range(0, len(epoch), size):
                yield [[sample] for batch in epoch[start : start + size] for sample in batch]


def _sampled(samples: list[Sample], rng: random.Random) -> list[Sample]:
    return rng.sample(samples, min(len(samples), CHECKED_PAIRS))
