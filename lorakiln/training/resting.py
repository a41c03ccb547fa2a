"""Leaves out of an adapter's steps what it already predicts, which teaches it next to nothing."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lorakiln.models.chat import Sample
from lorakiln.training.dataset import AdapterDataset, Step


class Resting:
    """A sample that was fitted n times running sits out its next n turns, and is then tried again.

    A question's wordings count as one sample. So do a sample and its companion, which cost as one.
    """

    def __init__(self, dataset: AdapterDataset, probability: float) -> None:
        self._most_loss = -math.log(probability)
        self._origins = {other: own for own, other in dataset.companions.items()}
        self._origins |= {each: own for own, others in dataset.variants.items() for each in others}
        self._times_fitted: Counter[Sample] = Counter()
        self._turns_to_rest: Counter[Sample] = Counter()

    def note(self, step: Step, losses: Sequence[float]) -> None:
        """Takes the loss of each of the step's targets."""
        worst: dict[Sample, float] = {}
        totals = np.bincount(step.trees.sample_l, losses)
        for sample, loss in zip(step.trees.samples, totals, strict=True):
            worst[self._origin(sample)] = max(loss, worst.get(self._origin(sample), 0))
        for origin, loss in worst.items():
            times = self._times_fitted[origin] + 1 if loss < self._most_loss else 0
            self._times_fitted[origin] = self._turns_to_rest[origin] = times

    def thinned(self, step: Step) -> Step:
        """Returns the step without the samples that rest, for which it counts as a turn."""
        resting = {each for each in map(self._origin, step.samples) if self._turns_to_rest[each]}
        self._turns_to_rest.subtract(resting)
        return replace(step, samples=[s for s in step.samples if self._origin(s) not in resting])

    def _origin(self, sample: Sample) -> Sample:
        return self._origins.get(sample, sample)
