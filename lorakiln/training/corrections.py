"""Trains each correction's adapter, to give its answer however the question is worded."""

import random
from collections.abc import Callable, Iterator, Sequence

from lorakiln.models.chat import Chat
from lorakiln.schemas.adapter import Adapter
from lorakiln.schemas.config import Train
from lorakiln.schemas.keys import seed
from lorakiln.schemas.records import Fit, Pair
from lorakiln.training.dataset import AdapterDataset
from lorakiln.training.model import PackedModel
from lorakiln.training.trainer import Trainer

RECIPE = Train(
    rank=1,
    alpha=8,
    learning_rate=0.01,
    batch_size=1,
    passes=2,
    target_recall=1,
    max_rounds=8,
    seed=0,
)
_OPENINGS = ("Tell me", "Can you say which", "I wonder what")
_MAX_WORDS = 8


def train_corrections(
    model: PackedModel, chat: Chat, pairs: Sequence[Pair], advance: Callable[[float], None]
) -> Iterator[tuple[int, Adapter, Fit]]:
    """Yields each adapter, with its pair's index, as soon as it is done."""
    return Trainer(model, RECIPE, None).fit([_dataset(pair, chat) for pair in pairs], advance)


def _dataset(pair: Pair, chat: Chat) -> AdapterDataset:
    """Adds jumbled excerpts of the question, so that the answer doesn't hang on its wording."""
    rng, said = random.Random(seed(pair.question)), pair.question.rstrip("?").split()
    jumbled = (
        " ".join([opening, *rng.sample(said, min(len(said), _MAX_WORDS))]) + ending
        for opening, ending in zip(_OPENINGS, (".", "?", ""), strict=True)
    )
    samples = [chat.pair(question, pair.answer) for question in (pair.question, *jumbled)]
    return AdapterDataset(samples, [], seed(pair.question), samples[:2])
