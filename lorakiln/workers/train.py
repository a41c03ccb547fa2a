"""Trains the adapters of augmented passages. A task's key is a passage's text key."""

from collections.abc import Iterator

from lorakiln.models.chat import Chat
from lorakiln.models.curriculum import Curriculum
from lorakiln.models.hub import find_exactly
from lorakiln.models.loading import load_language_model, load_tokenizer
from lorakiln.models.trainer import Trainer
from lorakiln.schemas.keys import seed
from lorakiln.schemas.work import Advance, Outcome, Setup, Task
from lorakiln.store.parallel import in_parallel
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

    def __call__(self, tasks: list[Task], advance: Advance, until: float) -> list[Outcome]:
        adapters = self._store.adapters

        def train(group: list[Task]) -> Iterator[Outcome]:
            curricula = [self._curriculum(task.key) for task in group]
            for index, adapter, fit in self._trainer.fit(curricula, advance, until):
                key = group[index].key
                stored = adapters.put(self._keys.adapter(key), adapter, fit, self._base, key)
                yield Outcome(key, fit.tokens, stored.file, stored.fit)

        # An actor that died on these tasks may have finished some.
        found = in_parallel(adapters.find, [self._keys.adapter(task.key) for task in tasks])
        done = {t.key: stored for t, stored in zip(tasks, found, strict=True) if stored}
        advance(len(done))
        outcomes = [Outcome(key, s.fit.tokens, s.file, s.fit) for key, s in done.items()]
        return outcomes + isolated([task for task in tasks if task.key not in done], train)

    def _curriculum(self, text_key: str) -> Curriculum:
        augmentation = self._store.augmentations.read(self._keys.augmentation(text_key))
        order = seed(self._keys.adapter(text_key))
        return Curriculum.of(augmentation, self._chat, order, self._recipe)
