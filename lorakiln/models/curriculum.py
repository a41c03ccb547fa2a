"""Which samples an adapter sees, in what order and at what rate, whatever its batch mates."""

import math
import random
from dataclasses import dataclass
from typing import Self

from lorakiln.models.chat import Chat, Sample
from lorakiln.schemas.config import Train
from lorakiln.schemas.records import Augmentation, titled

TEXT_WINDOW = 192
TEXT_ONLY_READINGS = 5
"""With no pairs a pass would be a step or two, too few to learn the text from."""


@dataclass(frozen=True)
class Step:
    samples: list[Sample]
    learning_rate: float


@dataclass(frozen=True)
class Curriculum:
    pairs: list[Sample]
    texts: list[Sample]
    seed: int

    @classmethod
    def of(cls, augmentation: Augmentation, chat: Chat, seed: int) -> Self:
        pairs = [chat.pair(pair.question, pair.answer) for pair in augmentation.pairs]
        texts = [
            window
            for text in (augmentation.text, *augmentation.rewrites)
            for window in chat.windows(titled(augmentation.title, text), TEXT_WINDOW)
        ]
        return cls(pairs, texts if pairs else texts * TEXT_ONLY_READINGS, seed)

    def steps_per_pass(self, recipe: Train) -> int:
        return math.ceil(len(self.pairs) / recipe.batch_size) + len(self.texts)

    def round(self, number: int, recipe: Train) -> list[Step]:
        """In a pass each pair comes once, in batches, and each text once, as a step of its own."""
        share = 1 if number == 0 else 0.5
        shuffler = random.Random(f"{self.seed}/{number}")
        batches: list[list[Sample]] = []
        for _ in range(math.ceil(recipe.passes * share)):
            pairs = shuffler.sample(self.pairs, len(self.pairs))
            size = recipe.batch_size
            one_pass = [pairs[i : i + size] for i in range(0, len(pairs), size)]
            one_pass += [[text] for text in self.texts]
            batches += shuffler.sample(one_pass, len(one_pass))
        peak = recipe.learning_rate * share
        return [Step(batch, peak * (1 - i / len(batches))) for i, batch in enumerate(batches)]
