"""Trains a warm-up adapter, as one of several data-parallel processes or alone."""

import math
import random
from collections.abc import Iterator
from itertools import count, islice

from lorakiln.models.chat import Chat, Sample
from lorakiln.models.hardware import training_tokens
from lorakiln.models.hub import find_exactly
from lorakiln.models.loading import load_language_model
from lorakiln.models.prompts import reading_pair
from lorakiln.schemas.keys import seed
from lorakiln.schemas.records import Example, Fit
from lorakiln.schemas.work import WarmupTask
from lorakiln.store.store import Store
from lorakiln.training.budget import TokenBudget
from lorakiln.training.data_parallel import AdapterLoss, DataParallelRun, place
from lorakiln.training.model import PackedModel


def train_warmup(task: WarmupTask) -> None:
    store, recipe = Store(task.store), task.recipe
    folder = find_exactly(task.base, task.base_fingerprint, "base model", task.stamps).folder
    model = PackedModel(load_language_model(folder, task.precision))
    chat = Chat.load(folder, task.base_fingerprint)
    examples = store.warmups.examples(task.examples)
    stream = (_samples(example, chat) for example in _shuffled(examples, task.key))
    run = DataParallelRun(
        AdapterLoss(model, recipe.alpha, TokenBudget(training_tokens(model.base))),
        model.layout.initial(recipe.rank, seed(task.key)).to(model.base.device),
        recipe.learning_rate,
        task.steps,
        store.warmups.work(task.key),
        "try a lower warmup.learning_rate",
    )
    trained = run.train(list(islice(stream, recipe.batch_size)) for _ in count())
    if trained and place()[0] == 0:
        last_epoch_s = trained.losses_s[-math.ceil(task.steps / recipe.passes) :]
        fit = Fit(len(examples), None, last_epoch_s.mean().item(), task.steps, trained.tokens)
        adapter = model.layout.to_adapter(trained.weights.half(), recipe.alpha)
        store.adapters.put(task.key, adapter, fit, task.base)


def _samples(example: Example, chat: Chat) -> list[Sample]:
    """Returns a sample of the bare pair and, if the example has texts, one that reads them."""
    bare = chat.pair(example.question, example.answer)
    if not example.texts:
        return [bare]
    return [bare, reading_pair(chat, example.question, example.texts, example.answer)]


def _shuffled(examples: list[Example], key: str) -> Iterator[Example]:
    for number in count():
        yield from random.Random(f"{key}/{number}").sample(examples, len(examples))
