"""Lays samples end to end in one row. Those of one adapter share the tokens they start with."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from lorakiln.models.attention import Blocks
from lorakiln.models.chat import Sample

TREE_TOKENS = 128
"""Samples join one tree until it has so many. Attention costs the square of a tree's size."""


@dataclass(frozen=True)
class Pack:
    """t counts the row's tokens, and l the predictions that have a loss."""

    tokens_t: Tensor
    positions_t: Tensor
    owner_t: Tensor
    """Which batch each token came from."""
    predictors_l: Tensor
    targets_l: Tensor
    sample_l: Tensor
    """Which sample each target came from, counting through all batches."""
    blocks: Blocks


def pack(batches: Sequence[Sequence[Sample]], device: torch.device) -> Pack:
    """Sorted, each sample shares its start with the one before, so a tree lies depth first."""
    tokens: list[int] = []
    positions: list[int] = []
    owners: list[int] = []
    ends: list[int] = []  # a token is seen by those from itself up to this one
    roots: list[int] = []
    predictors: list[int] = []
    targets: list[int] = []
    sample_of_target: list[int] = []
    path: list[int] = []
    for number, (owner, sample, is_first) in enumerate(_in_order(batches)):
        inputs = sample.tokens[:-1]  # the last token predicts nothing
        same = [tokens[place] == token for place, token in zip(path, inputs, strict=False)]
        path = path[: [*same, False].index(False)]
        if is_first or len(tokens) - roots[-1] + len(inputs) - len(path) > TREE_TOKENS:
            roots.append(len(tokens))
            path = []
        own = inputs[len(path) :]
        positions += range(len(path), len(inputs))
        path += range(len(tokens), len(tokens) + len(own))
        tokens += own
        owners += [owner] * len(own)
        ends += [0] * len(own)
        for place in path:
            ends[place] = len(tokens)
        predictors += path[sample.first_target - 1 :]
        targets += sample.tokens[sample.first_target :]
        sample_of_target += [number] * (len(sample.tokens) - sample.first_target)

    tokens_t, positions_t, owner_t, end_t, *per_target = (
        torch.tensor(values, device=device)
        for values in (tokens, positions, owners, ends, predictors, targets, sample_of_target)
    )
    trees = list(map(range, roots, [*roots[1:], len(tokens)]))
    predictors_l, targets_l, sample_l = per_target
    blocks = Blocks(trees, end_t, positions_t)
    return Pack(tokens_t, positions_t, owner_t, predictors_l, targets_l, sample_l, blocks)


def padded(rows: Sequence[Sequence[int]], side: str, device: torch.device) -> tuple[Tensor, Tensor]:
    """For generating, where each sequence needs a row of its own: the tokens, and their mask."""
    tokens = [torch.tensor(row, device=device) for row in rows]
    masks = list(map(torch.ones_like, tokens))
    return pad_sequence(tokens, True, 0, side), pad_sequence(masks, True, 0, side)


def _in_order(batches: Sequence[Sequence[Sample]]) -> Iterator[tuple[int, Sample, bool]]:
    for owner, batch in enumerate(batches):
        for n, sample in enumerate(sorted(batch, key=lambda sample: sample.tokens[:-1])):
            yield owner, sample, n == 0
