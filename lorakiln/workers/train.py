"""Trains the adapters of augmented passages. A task is a unit of one passage or several."""

import time
from collections.abc import Iterator
from dataclasses import replace

from lorakiln.models.chat import Chat
from lorakiln.models.hub import find_exactly
from lorakiln.models.loading import load_language_model, load_tokenizer
from lorakiln.progress import doing
from lorakiln.schemas.adapter import Adapter
from lorakiln.schemas.errors import ConfigError
from lorakiln.schemas.keys import seed
from lorakiln.schemas.records import Augmentation, Fit
from lorakiln.schemas.work import Advance, Outcome, StageContext, Task
from lorakiln.store.parallel import in_parallel
from lorakiln.store.store import Store
from lorakiln.training.compilation import Tuning
from lorakiln.training.dataset import AdapterDataset
from lorakiln.training.distillation import Teacher
from lorakiln.training.model import PackedModel
from lorakiln.training.trainer import Trainer
from lorakiln.workers.isolation import isolated


class TrainWorker:
    def __init__(self, context: StageContext) -> None:
        config, resources = context.config, context.config.resources
        files = find_exactly(config.base, context.fingerprints.base, "base model", context.stamps)
        base = load_language_model(files.folder, resources.precision)
        self._chat = Chat.load(files.folder, context.fingerprints.base)
        self._store = Store(context.store)
        warmup = self._store.adapters.read(context.warmup.file) if context.warmup else None
        with doing("checking the model against PEFT"):
            self._model = PackedModel.at(resources.precision, base, self._chat, warmup)
        if resources.compile:
            self._model.compile(Tuning())
        self._trainers: dict[int, Trainer] = {}
        self._tokens_per_pass = resources.tokens_per_pass
        if config.train.teacher == "base" and not self._model.packs:
            raise ConfigError(
                f"train.teacher: {config.base.model} can't teach, since questions can't share its "
                "cache of a passage; unset train.teacher"
            )
        self._teacher = _teacher(context, self._chat)
        self.device = self._model.device
        self._recipe = config.train
        self._keys = context.keys
        self._base = config.base

    def __call__(self, tasks: list[Task], advance: Advance, until: float) -> list[Outcome]:
        """Trains the missing adapters. Reads come first, and uploads run beside the training."""

        def train(group: list[Task]) -> Iterator[Outcome]:
            for n, rank in enumerate(sorted({self._rank(task) for task in group})):
                if n == 0 or time.time() < until:
                    yield from self._train(
                        [t for t in group if self._rank(t) == rank], advance, until
                    )

        # An actor that died on these tasks may have finished some.
        keys = [self._adapter_key(task) for task in tasks]
        found = in_parallel(self._store.adapters.find, keys)
        done = {t.key: stored for t, stored in zip(tasks, found, strict=True) if stored}
        advance(len(done))
        outcomes = [Outcome(key, s.fit.tokens, s.file, s.fit) for key, s in done.items()]
        outcomes += isolated([task for task in tasks if task.key not in done], train)
        self.device = self._model.device  # which may have compiled its passes by now
        return outcomes

    def _adapter_key(self, task: Task) -> str:
        return self._keys.adapter(task.key, task.passages)

    def _rank(self, task: Task) -> int:
        return self._recipe.rank_for(len(task.passages))

    def _train(self, tasks: list[Task], advance: Advance, until: float) -> Iterator[Outcome]:
        """Trains adapters of one rank together."""
        if (rank := self._rank(tasks[0])) not in self._trainers:
            recipe = self._recipe.model_copy(update={"rank": rank})
            self._trainers[rank] = Trainer(self._model, recipe, self._tokens_per_pass)
        trained = self._trainers[rank].fit(self._datasets(tasks), advance, until)
        return in_parallel(self._put, ((tasks[n], each, fit) for n, each, fit in trained))

    def _datasets(self, tasks: list[Task]) -> list[AdapterDataset]:
        passages = [key for task in tasks for key in task.passages]
        read = in_parallel(self._store.augmentations.read, map(self._keys.augmentation, passages))
        each = dict(zip(passages, map(self._of_passage, passages, read), strict=True))
        return [
            AdapterDataset.joined([each[key] for key in t.passages], seed(self._adapter_key(t)))
            for t in tasks
        ]

    def _of_passage(self, text_key: str, augmentation: Augmentation) -> AdapterDataset:
        adapter_seed = seed(self._keys.adapter(text_key))
        dataset = AdapterDataset.of(augmentation, self._chat, adapter_seed, self._recipe)
        if self._teacher and augmentation.kind == "text":
            return replace(dataset, soft=self._teacher.targets(augmentation, dataset.pairs))
        return dataset

    def _put(self, trained: tuple[Task, Adapter, Fit]) -> Outcome:
        task, adapter, fit = trained
        key = self._adapter_key(task)
        stored = self._store.adapters.put(key, adapter, fit, self._base, task.key)
        return Outcome(task.key, fit.tokens, stored.file, stored.fit)


class CheckWorker(TrainWorker):
    """Trains nothing. Loading the base model has checked it against PEFT."""

    def __call__(self, tasks: list[Task], advance: Advance, until: float) -> list[Outcome]:
        advance(len(tasks))
        return [Outcome(task.key) for task in tasks]


def _teacher(context: StageContext, student: Chat) -> Teacher | None:
    config, prints = context.config, context.fingerprints
    if not config.train.teacher:
        return None
    is_base = config.train.teacher == "base"
    model, fingerprint = (config.base, prints.base) if is_base else (config.augment, prints.augment)
    folder = find_exactly(model, fingerprint, "teacher", context.stamps).folder
    tokenizer = load_tokenizer(folder)
    if tokenizer.get_vocab() != student.tokenizer.get_vocab():
        raise ConfigError(f"train.teacher: {model.model} has another vocabulary than the base")
    return Teacher(load_language_model(folder, config.resources.precision), Chat(tokenizer))
