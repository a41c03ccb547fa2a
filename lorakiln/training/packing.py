"""Packs the prefix trees of many adapters end to end in one row, which is the input of a pass.

Every index is worked out on the host and sent in one transfer. On a GPU each dimension is rounded
up to a bucket, so that few shapes occur. A CPU, which pays for padding, gets next to none.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lorakiln.models.chat import Sample
from lorakiln.models.hardware import to_device
from lorakiln.models.ops.attention import TreeBlocks

BUCKETED_ON = ("cuda",)
_BUCKETED_CHUNK, _EXACT_CHUNK = 512, 128
"""A chunk of the LoRA product has this many tokens."""
_MIN_BUCKETED_WIDTH = 256
"""This width holds every tree of the usual recipes."""
_MIN_COLUMNS = 16
TREE_TOKENS = 128
"""Samples join a tree until it has this many tokens, since attention is quadratic in its size."""

Integers = NDArray[np.int64]
_Lane = list[range]
"""A lane lists the trees in one row of an attention block, each as a range of the pack's tokens."""


@dataclass(frozen=True)
class Trees:
    """Holds prefix trees depth first. t counts tokens, and l the predictions that have a loss."""

    samples: list[Sample]
    """Lists the samples in sorted order, which is that of their targets."""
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


def in_tree_order(samples: Sequence[Sample]) -> list[Sample]:
    return sorted(samples, key=lambda sample: sample.tokens[:-1])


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
    for number, sample in enumerate(ordered := in_tree_order(samples)):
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
    return Trees(ordered, sizes, *(np.array(column, np.int64) for column in columns))


@dataclass(frozen=True)
class Pack:
    """Holds a pass's input. t counts tokens, l the predictions that have a loss, and c chunks."""

    tokens_t: Tensor
    positions_t: Tensor
    slots_cg: Tensor
    """Lists the g adapters that each chunk may use."""
    column_t: Tensor
    """Says which of those adapters each token uses, or -1 for padding."""
    predictors_l: Tensor
    targets_l: Tensor
    batch_targets_l: Tensor
    """Gives the number of targets in each target's own batch, or -1 for padding."""
    blocks: TreeBlocks
    bounds: list[int]
    """Says where each batch's targets begin, and where the last one's end."""
    samples: list[tuple[int, Sample]]
    """Lists each sample with its slot, in the order of the targets, for a model that can't pack."""

    @property
    def shares_l(self) -> Tensor:
        """Returns each target's weight in the mean of its own batch, or 0 for padding."""
        return self.batch_targets_l.reciprocal().clamp_(min=0)


def pack(batches: Sequence[Trees], slots: Sequence[int], device: torch.device) -> Pack:
    """Packs the batches into one row, each for the adapter in the matching slot."""
    bucketed = device.type in BUCKETED_ON
    starts = np.cumsum([0, *map(len, batches)])
    count = int(starts[-1])
    is_lone = len(set(slots)) == 1
    if bucketed:
        # Each chunk takes a copy of the weights for each of its columns. A lone adapter needs one.
        length = max(_bucket(count), _BUCKETED_CHUNK)
        chunks = 1 if is_lone else length // _BUCKETED_CHUNK
    else:
        chunks = math.ceil(count / _EXACT_CHUNK)
        length = chunks * math.ceil(count / chunks)

    batch_t = np.repeat([0 if is_lone else n for n in range(len(batches))], np.diff(starts))
    batch_ct = np.pad(batch_t, (0, length - count), "edge").reshape(chunks, -1)
    column_t = (batch_ct - batch_ct[:, :1]).ravel()
    most = int(column_t.max()) + 1
    columns_g = np.arange(max(_bucket(most), _MIN_COLUMNS) if bucketed and not is_lone else most)
    slots_cg = np.take(slots, batch_ct[:, :1] + columns_g, mode="clip")
    column_t[count:] = -1

    counts = [len(batch.targets_l) for batch in batches]
    targets = max(_bucket(sum(counts)), length // 2) if bucketed else sum(counts)
    placed = list(zip(batches, starts, strict=False))
    sizes = [size for batch in batches for size in batch.sizes]
    trees = [range(*ends) for ends in pairwise(np.cumsum([0, *sizes]).tolist())]
    blocks = [_one_block(trees, length)] if bucketed else _tight_blocks(trees, length)
    # Each token of padding is a tree of its own.
    end_t = _joined([*(b.end_t + start for b, start in placed), np.arange(count, length) + 1])
    fields = {
        "tokens_t": _joined([batch.tokens_t for batch in batches], length),
        "positions_t": _joined([batch.positions_t for batch in batches], length),
        "slots_cg": slots_cg,
        "column_t": column_t,
        "predictors_l": _joined([batch.predictors_l + start for batch, start in placed], targets),
        "targets_l": _joined([batch.targets_l for batch in batches], targets),
        "batch_targets_l": _joined([np.repeat(counts, counts)], targets, -1),
    }
    *sent, sent_end_t = to_device([*fields.values(), *blocks, end_t], device)
    tensors = dict(zip(fields, sent, strict=False))
    layout = TreeBlocks(sent[len(fields) :], sent_end_t, tensors["positions_t"])
    samples = [(slot, s) for slot, batch in zip(slots, batches, strict=True) for s in batch.samples]
    return Pack(**tensors, blocks=layout, bounds=np.cumsum([0, *counts]).tolist(), samples=samples)


def _bucket(size: int) -> int:
    """Rounds up to a power of two."""
    return 1 << (size - 1).bit_length()


def _joined(arrays: list[Integers], length: int = 0, padding: int = 0) -> Integers:
    joined = np.concatenate(arrays)
    return np.pad(joined, (0, max(0, length - len(joined))), constant_values=padding)


def _one_block(trees: list[range], length: int) -> Integers:
    """Fills one block by first-fit decreasing, with a spare lane for every two, or more."""
    width = max(_bucket(max(map(len, trees))), _MIN_BUCKETED_WIDTH)
    singles = [range(n, n + 1) for n in range(trees[-1].stop, length)]
    lanes: list[_Lane] = [[] for _ in range(2 * math.ceil(length / width))]
    room, first = [width] * len(lanes), 0
    for tree in [*sorted(trees, key=len, reverse=True), *singles]:
        while not room[first]:
            first += 1
        lane = next(n for n in range(first, len(lanes)) if room[n] >= len(tree))
        lanes[lane].append(tree)
        room[lane] -= len(tree)
    usual = math.ceil(0.75 * len(lanes))
    return _laid(lanes if any(lanes[usual:]) else lanes[:usual], width)


def _tight_blocks(trees: list[range], length: int) -> list[Integers]:
    """Gives each tree a lane, in a narrow and a wide block, cut where attention costs least."""
    padding = range(trees[-1].stop, length)
    trees = sorted([*trees, padding] if padding else trees, key=len)

    def cost(cut: int) -> int:
        return cut * len(trees[cut - 1]) ** 2 + (len(trees) - cut) * len(trees[-1]) ** 2

    cut = min(range(1, len(trees)), key=cost, default=0)
    blocks = filter(None, (trees[:cut], trees[cut:]))
    return [_laid([[tree] for tree in block], len(block[-1])) for block in blocks]


def _laid(lanes: list[_Lane], width: int) -> Integers:
    token_sw = np.full((len(lanes), width), -1)
    for token_w, lane in zip(token_sw, lanes, strict=True):
        tokens = [token for tree in lane for token in tree]
        token_w[: len(tokens)] = tokens
    return token_sw
