"""Lays samples end to end in one row, and keeps attention inside each sample."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import AttentionInterface

from lorakiln.models.chat import Sample

PACKED_ATTENTION = "lorakiln_packed"


@dataclass(frozen=True)
class Pack:
    """t counts the row's tokens, and l those of them that predict a token with a loss."""

    tokens_t: Tensor
    positions_t: Tensor
    owner_t: Tensor
    """Which batch each token came from."""
    predictors_l: Tensor
    targets_l: Tensor
    sample_l: Tensor
    """Which sample each target came from, counting through all batches."""
    blocks: list[Tensor]
    """For attention: samples of like length, each block an index [samples, width] into the row."""
    unblock_t: Tensor
    """Where each token is among the flattened blocks."""


def pack(batches: Sequence[Sequence[Sample]], device: torch.device) -> Pack:
    tokens: list[int] = []
    positions: list[int] = []
    owners: list[int] = []
    predictors: list[int] = []
    targets: list[int] = []
    sample_of_target: list[int] = []
    spans: list[range] = []
    for owner, batch in enumerate(batches):
        for sample in batch:
            inputs = sample.tokens[:-1]  # the last token predicts nothing
            span = range(len(tokens), len(tokens) + len(inputs))
            tokens += inputs
            positions += range(len(span))
            owners += [owner] * len(span)
            predictors += span[sample.first_target - 1 :]
            targets += sample.tokens[sample.first_target :]
            sample_of_target += [len(spans)] * (len(sample.tokens) - sample.first_target)
            spans.append(span)
    blocks, unblock = _attention_blocks(spans)

    def tensor(values: Sequence[Any]) -> Tensor:
        return torch.tensor(values, device=device)

    return Pack(
        tokens_t=tensor(tokens),
        positions_t=tensor(positions),
        owner_t=tensor(owners),
        predictors_l=tensor(predictors),
        targets_l=tensor(targets),
        sample_l=tensor(sample_of_target),
        blocks=[tensor(block) for block in blocks],
        unblock_t=tensor(unblock),
    )


def padded(rows: Sequence[Sequence[int]], side: str, device: torch.device) -> tuple[Tensor, Tensor]:
    """For generating, where each sequence needs a row of its own: the tokens, and their mask."""
    tokens = [torch.tensor(row, device=device) for row in rows]
    masks = list(map(torch.ones_like, tokens))
    return pad_sequence(tokens, True, 0, side), pad_sequence(masks, True, 0, side)


def _attention_blocks(spans: list[range]) -> tuple[list[list[list[int]]], list[int]]:
    """Attention over the whole row would cost its length squared, nearly all of it masked.

    A short sample repeats its last token to fill its block's width. Causality hides the repeats
    from the real tokens, and `unblock` leaves them out, so no projection ever sees them.
    """
    blocks = []
    unblock = [0] * spans[-1].stop
    filled = 0
    for _, group in groupby(sorted(spans, key=len), lambda span: max(len(span), 16).bit_length()):
        alike = list(group)
        width = len(alike[-1])
        blocks.append([[*span, *[span[-1]] * (width - len(span))] for span in alike])
        for span in alike:
            unblock[span.start : span.stop] = range(filled, filled + len(span))
            filled += width
    return blocks, unblock


def _packed_attention(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    pack: Pack,
    scaling: float,
    sliding_window: int | None = None,
    softcap: float | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """Takes [1, heads, t, d] and returns [1, t, heads, d], as transformers expects."""
    rows_thd = [states[0].transpose(0, 1) for states in (query, key, value)]
    outputs = []
    for block_sw in pack.blocks:
        q_shwd, k_shwd, v_shwd = (
            row.index_select(0, block_sw.flatten()).unflatten(0, block_sw.shape).transpose(1, 2)
            for row in rows_thd
        )
        out_shwd = _attend(q_shwd, k_shwd, v_shwd, scaling, sliding_window, softcap)
        outputs.append(out_shwd.transpose(1, 2).flatten(0, 1))
    return torch.cat(outputs).index_select(0, pack.unblock_t)[None], None


def _attend(
    q: Tensor, k: Tensor, v: Tensor, scaling: float, window: int | None, softcap: float | None
) -> Tensor:
    """Written out: at these widths torch's fused bfloat16 kernel is far slower on a CPU."""
    samples, heads, width, _ = q.shape
    visible = q.new_ones(width, width, dtype=torch.bool).tril().triu(1 - (window or width))
    # Query heads that share a key head go below one another, so keys and values aren't copied.
    visible = visible.repeat(heads // k.shape[1], 1)
    scores = q.float().reshape(samples, k.shape[1], len(visible), -1) @ k.float().mT * scaling
    if softcap is not None:
        scores = softcap * torch.tanh(scores / softcap)
    attention = scores.masked_fill(~visible, -torch.inf).softmax(-1)
    return (attention @ v.float()).view(samples, heads, width, -1).to(q.dtype)


AttentionInterface.register(PACKED_ATTENTION, _packed_attention)
