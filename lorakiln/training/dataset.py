"""Decides an adapter's samples, their order and its learning rates, whatever shares its batch."""

import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

from lorakiln.models.chat import Chat, Sample
from lorakiln.models.prompts import reading_pair
from lorakiln.schemas.config import Train
from lorakiln.schemas.records import Augmentation, titled
from lorakiln.text.pair_index import PairIndex
from lorakiln.training.distillation import SoftTargets
from lorakiln.training.packing import Trees, as_trees
from lorakiln.training.recitation import Recitation
from lorakiln.training.variants import variants

TEXT_WINDOW = 192
TEXT_ONLY_REPEATS = 5
"""An epoch repeats a text without pairs this often, since a step or two would not teach it."""
OWN_PAIR_SAMPLES = 16
"""An epoch repeats a user's own pair this often, since one step would be too few to learn it."""
PAPER_MAX_TOKENS = 3000


@dataclass(frozen=True)
class Step:
    samples: list[Sample]
    learning_rate: float
    soft: Mapping[Sample, SoftTargets] = field(default_factory=dict)

    @property
    def tokens(self) -> int:
        """Counts the samples' input tokens, including a shared prefix once for each sample."""
        return sum(len(sample.tokens) - 1 for sample in self.samples)

    @cached_property
    def trees(self) -> Trees:
        return as_trees(self.samples)


@dataclass(frozen=True)
class AdapterDataset:
    batched: list[Sample]
    """These samples are trained on in batches."""
    texts: list[Sample]
    """These samples are trained on one at a time."""
    seed: int
    pairs: list[Sample]
    """Recall is measured on these and on the probes, which are never trained on."""
    probes: list[Sample] = field(default_factory=list)
    companions: dict[Sample, Sample] = field(default_factory=dict)
    """Maps a batched sample to one with the same prompt, which always joins its batch."""
    recitals: list[list[Sample]] = field(default_factory=list)
    """Each of these lists of recited segments is a step by itself."""
    soft: Mapping[Sample, SoftTargets] = field(default_factory=dict)
    """Holds a teacher's targets for the pairs, if there is one."""
    variants: Mapping[Sample, list[Sample]] = field(default_factory=dict)
    """Maps a batched sample to those of which each epoch draws one in its place."""

    @classmethod
    def of(cls, augmentation: Augmentation, chat: Chat, seed: int, recipe: Train) -> Self:
        pairs = [chat.pair(pair.question, pair.answer) for pair in augmentation.pairs]
        probes = [chat.pair(probe.question, probe.answer) for probe in augmentation.probes]
        if augmentation.kind == "pair":
            return cls(pairs * math.ceil(OWN_PAIR_SAMPLES / len(pairs)), [], seed, pairs)
        if recipe.recites:
            return cls._reciting(augmentation, chat, seed)
        if pairs and recipe.method == "paper":
            return cls(_paper_samples(augmentation, chat), [], seed, pairs, probes)
        if recipe.data == "text":
            pairs = []
        elif recipe.recite:  # its pairs repeat whole segments, of which one copy is enough
            pairs = list(map(Recitation(augmentation, chat).answering, augmentation.pairs))
        texts = [
            window
            for text in (augmentation.text, *augmentation.rewrites)
            for window in chat.windows(titled(augmentation.title, text), TEXT_WINDOW)
        ]
        dataset = cls(pairs, texts if pairs else texts * TEXT_ONLY_REPEATS, seed, pairs, probes)
        if not (recipe.vary_questions and pairs):
            return dataset
        rng, text = random.Random(seed), augmentation.text
        index = PairIndex((pair.question, pair.answer) for pair in augmentation.pairs)
        varied = {
            sample: [chat.pair(q, pair.answer) for q in variants(pair, text, index, rng)]
            for sample, pair in zip(pairs, augmentation.pairs, strict=True)
        }
        return replace(dataset, variants=varied)

    @classmethod
    def joined(cls, datasets: Sequence[Self], seed: int) -> Self:
        """Returns the dataset of an adapter that learns all these passages."""
        if len(datasets) == 1:
            return datasets[0]
        return cls(
            batched=[sample for each in datasets for sample in each.batched],
            texts=[sample for each in datasets for sample in each.texts],
            seed=seed,
            pairs=[sample for each in datasets for sample in each.pairs],
            probes=[sample for each in datasets for sample in each.probes],
            soft={sample: soft for each in datasets for sample, soft in each.soft.items()},
            variants={sample: own for each in datasets for sample, own in each.variants.items()},
        )

    @classmethod
    def _reciting(cls, augmentation: Augmentation, chat: Chat, seed: int) -> Self:
        recitation, rewrites = Recitation(augmentation, chat), augmentation.rewrites
        pairs = list(map(recitation.answering, augmentation.pairs))
        return cls(
            batched=pairs + recitation.excerpts(random.Random(seed)),
            texts=[window for text in rewrites for window in chat.windows(text, TEXT_WINDOW)],
            seed=seed,
            pairs=pairs,
            probes=list(map(recitation.answering, augmentation.probes)),
            companions=dict(zip(pairs, map(recitation.locating, augmentation.pairs), strict=True)),
            recitals=recitation.recitals(),
        )

    def steps_per_epoch(self, recipe: Train) -> int:
        batches = math.ceil(len(self.batched) / recipe.batch_size)
        return batches + len(self.texts) + len(self.recitals)

    def epoch(self, recipe: Train, rng: random.Random) -> list[list[Sample]]:
        samples, size = rng.sample(self.batched, len(self.batched)), recipe.batch_size
        samples = [rng.choice(self.variants[s]) if s in self.variants else s for s in samples]
        if recipe.group_by_prefix:
            samples.sort(key=lambda sample: sample.tokens)
        batches = [samples[i : i + size] for i in range(0, len(samples), size)]
        batches = [b + [self.companions[s] for s in b if s in self.companions] for b in batches]
        batches += [[text] for text in self.texts] + self.recitals
        return rng.sample(batches, len(batches))

    def round(self, number: int, recipe: Train) -> list[Step]:
        """Returns the steps of one round of training, which is several shuffled epochs."""
        share = 1 if number == 0 else 0.5
        rng = random.Random(f"{self.seed}/{number}")
        batches: list[list[Sample]] = []
        for _ in range(math.ceil(recipe.passes * share)):
            batches += self.epoch(recipe, rng)
        peak = recipe.learning_rate * share
        fall = 0 if recipe.method == "paper" else 1 / len(batches)
        return [Step(batch, peak * (1 - i * fall), self.soft) for i, batch in enumerate(batches)]


def _paper_samples(augmentation: Augmentation, chat: Chat) -> list[Sample]:
    """Returns the paper's samples: half the pairs after the passage, and a loss on all tokens."""
    versions = [augmentation.text, *(augmentation.rewrites or [augmentation.text])]
    read = math.ceil(len(augmentation.pairs) / 2)
    samples = [
        reading_pair(chat, pair.question, [titled(augmentation.title, text)], pair.answer)
        for pair in augmentation.pairs[:read]
        for text in versions
    ]
    samples += [chat.pair(pair.question, pair.answer) for pair in augmentation.pairs[read:]]
    return [Sample(sample.tokens[:PAPER_MAX_TOKENS], 1) for sample in samples]
