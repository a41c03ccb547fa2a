"""Trains the adapters of augmented passages. A task's key is a passage's text key."""

from collections.abc import Iterator

from lorakiln.models.chat import Chat
from lorakiln.models.curriculum import Curriculum
from lorakiln.models.hub import find_exactly
from lorakiln.models.loading import load_language_model, load_tokenizer
from lorakiln.models.trainer import Trainer
from lorakiln.schemas.keys import seed
from lorakiln.schemas.work import Advance, Outcome, Setup, Task
from lorakiln.store.store import Store
from lorakiln.workers.isolation import isolated


class TrainWorker:
    def __init__(self, setup: Setup) -> None:
        config = setup.config
        folder = find_exactly(config.base, setup.fingerprints.base, "base model").folder
        model = load_language_model(folder, config.resources.precision)
        self._store = Store(setup.store)
        warmup = self._store.adapters.read(setup.warmup.file) if setup.warmup else None
        self._trainer = Trainer(model, config.train, config.resources.tokens_per_pass, warmup)
        self._chat = Chat(load_tokenizer(folder))
        self._recipe = config.train
        self._keys = setup.keys
        self._base = config.base

    def __call__(self, tasks: list[Task], advance: Advance) -> list[Outcome]:
        def train(group: list[Task]) -> Iterator[Outcome]:
            curricula = [self._curriculum(task.key) for task in group]
            for index, adapter, fit in self._trainer.fit(curricula, advance):
                key = group[index].key
                stored = self._store.adapters.put(self._keys.adapter(key), adapter, fit, self._base)
                yield Outcome(key, fit.tokens, stored.file, stored.fit)

        return isolated(tasks, train)

    def _curriculum(self, text_key: str) -> Curriculum:
        augmentation = self._store.augmentations.read(self._keys.augmentation(text_key))
        order = seed(self._keys.adapter(text_key))
        return Curriculum.of(augmentation, self._chat, order, self._recipe)
