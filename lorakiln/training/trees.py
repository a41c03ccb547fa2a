"""Merges one adapter's samples into prefix trees, so that a shared prefix is computed once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lorakiln.models.chat import Sample

TREE_TOKENS = 128
"""Samples join a tree until it has this many tokens, since attention is quadratic in its size."""

Integers = NDArray[np.int64]


@dataclass(frozen=True)
class Trees:
    """Holds prefix trees depth first. t counts tokens, and l the predictions that have a loss."""

    sizes: list[int]
    tokens_t: Integers
    positions_t: Integers
    end_t: Integers
    """A token is attended to by the tokens from itself up to this index."""
    predictors_l: Integers
    targets_l: Integers
    sample_l: Integers
    """Says which sample each target came from, in sorted order."""

    def __len__(self) -> int:
        return len(self.tokens_t)


def as_trees(samples: Sequence[Sample]) -> Trees:
    """Builds the trees by sorting the samples, so that each shares a prefix with the last."""
    tokens: list[int] = []
    positions: list[int] = []
    ends: list[int] = []
    roots: list[int] = []
    predictors: list[int] = []
    targets: list[int] = []
    sample_of_target: list[int] = []
    path: list[int] = []
    for number, sample in enumerate(sorted(samples, key=lambda sample: sample.tokens[:-1])):
        inputs = sample.tokens[:-1]  # the last token predicts nothing
        same = [tokens[place] == token for place, token in zip(path, inputs, strict=False)]
        path = path[: [*same, False].index(False)]
        if not roots or len(tokens) - roots[-1] + len(inputs) - len(path) > TREE_TOKENS:
            roots.append(len(tokens))
            path = []
        own = inputs[len(path) :]
        positions += range(len(path), len(inputs))
        path += range(len(tokens), len(tokens) + len(own))
        tokens += own
        ends += [0] * len(own)
        for place in path:
            ends[place] = len(tokens)
        predictors += path[sample.first_target - 1 :]
        targets += sample.tokens[sample.first_target :]
        sample_of_target += [number] * (len(sample.tokens) - sample.first_target)
    columns = (tokens, positions, ends, predictors, targets, sample_of_target)
    sizes = np.diff([*roots, len(tokens)]).tolist()
    return Trees(sizes, *(np.array(column, np.int64) for column in columns))
