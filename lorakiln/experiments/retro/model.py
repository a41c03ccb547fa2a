"""Adds a neighbour encoder and chunked cross-attention to a frozen base.

Both start from the base's own attention, which already copies from a text. The encoder is the
base's layers, and a learned change to each layer's keys and values. Cross-attention has the base's
queries and output, each with a learned change, and takes from self-attention the share that one
softmax over both would give it.

Shapes: l layers, b samples, t tokens, c chunks, m the tokens that see a chunk's neighbours, n those
neighbours' tokens, z all neighbours' tokens, h heads, k key heads, g queries for each, d a head's
size, w all of a token's heads, p a layer's weights.
"""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import AttentionInterface, AttentionMaskInterface, Cache

from lorakiln.models.chat import Chat
from lorakiln.models.loading import cache_argument, context_length, load_language_model
from lorakiln.schemas.errors import ConfigError

RANK = 8
NEIGHBOUR_TOKENS = 384
"""A longer neighbour is cut."""
KEPT_NEIGHBOURS = 64
BIAS_GAIN = 10
"""Lets the biases move as far as they must, at the matrices' learning rate."""
_HIDDEN = -1e9


class Chunk(NamedTuple):
    end: int
    """Is the index of the token after it, which is the first to see its neighbours."""
    neighbours: Sequence[str]
    """Has their texts, the nearest first."""


class _Layer(NamedTuple):
    """Holds one layer's weights. Each matrix is a low-rank change, as its A and its B."""

    query_2rw: Tensor
    output_2rw: Tensor
    key_2rw: Tensor
    value_2rw: Tensor
    bias_kg: Tensor
    decay_kg: Tensor
    """Says how much less each head makes of a farther neighbour."""
    gate_kg: Tensor


class _Attended(NamedTuple):
    """Describes one layer's self-attention, of t tokens to s."""

    layer: int
    query_bhtd: Tensor
    key_bksd: Tensor
    value_bksd: Tensor
    sees_bts: Tensor
    output_bthd: Tensor
    scaling: float


class _Chunked(NamedTuple):
    """Says which of a batch's tokens see which of the encoded ones. -1 is padding."""

    encoded_l2zkd: Tensor
    tokens_cm: Tensor
    places_cn: Tensor
    ranks_cn: Tensor


class RetroModel:
    def __init__(self, folder: Path, base_fingerprint: str | None = None) -> None:
        self.base = load_language_model(folder, "float32")
        self.chat, config = Chat.load(folder, base_fingerprint), self.base.config
        self.context_length = context_length(config) - NEIGHBOUR_TOKENS
        is_rotary = bool(getattr(config, "rope_parameters", None))
        is_open = self.base._can_set_attn_implementation() and config._attn_implementation == "sdpa"
        kinds = set(getattr(config, "layer_types", None) or ())
        if not (is_rotary and is_open and kinds <= {"full_attention", "sliding_attention"}):
            raise ConfigError(
                f"a retrofit needs a base with rotary positions and plain attention in each layer, "
                f"such as a Llama or a Qwen, and this is a {config.model_type}"
            )
        self.base.set_attn_implementation("lorakiln_retro")
        self._encoded = lru_cache(KEPT_NEIGHBOURS)(self._encode)
        self._layers, _, _, k, d = self._encode("A.").shape
        g = config.num_attention_heads // k
        self._shapes = [*[(2, RANK, k * g * d)] * 2, *[(2, RANK, k * d)] * 2, *[(k, g)] * 3]
        self.forget = self._encoded.cache_clear

    def initial(self, gate: float = 1) -> Tensor:
        """Returns weights that have learned nothing. With the gate at 0, the model is the base."""
        weights_lp = torch.zeros(self._layers, sum(map(math.prod, self._shapes)))
        seeded = torch.Generator().manual_seed(0)
        for layer in map(self._layer, weights_lp):
            for matrix_2rw in layer[:4]:
                matrix_2rw[0].normal_(0, matrix_2rw.shape[-1] ** -0.5, generator=seeded)
            layer.decay_kg.fill_(1 / BIAS_GAIN)
            layer.gate_kg.fill_(gate)
        return weights_lp.to(self.base.device)

    def logits(
        self,
        weights_lp: Tensor,
        tokens: Sequence[Sequence[int]],
        chunks: Sequence[Sequence[Chunk]],
        first: int = 0,
        cache: Cache | None = None,
    ) -> Tensor:
        """Returns each sample's logits from the index `first` on, after any cached tokens.

        A token sees the neighbours of the chunk before its own, and no others.
        """
        device, start = self.base.device, cache.get_seq_length() if cache else 0
        length = max(map(len, tokens))
        tokens_bt = torch.tensor([[*own, *[0] * (length - len(own))] for own in tokens])
        places_bt = torch.arange(len(tokens) * (length - start)).view(len(tokens), -1)
        spans = []
        for places_t, own in zip(places_bt, chunks, strict=True):
            _, *parts = places_t.tensor_split([max(chunk.end - start, 0) for chunk in own])
            spans += [(p, c) for p, c in zip(parts, own, strict=True) if len(p) and c.neighbours]
        attend: Callable[[_Attended], Tensor] = attrgetter("output_bthd")
        if spans:
            attend = partial(self._cross_attend, weights_lp.unbind(), self._chunked(spans))
        return self.base(
            tokens_bt[:, start:].to(device),
            use_cache=cache is not None,
            logits_to_keep=length - first,
            attend=attend,
            **{cache_argument(self.base): cache},
        ).logits

    @torch.no_grad()
    def _encode(self, text: str) -> Tensor:
        """Returns each layer's keys and values, at the positions just before a sample's."""
        tokens = self.chat.windows(f"{text}\n", NEIGHBOUR_TOKENS)[0].tokens
        layers, device = list[Tensor](), self.base.device

        def keep(own: _Attended) -> Tensor:
            # The first token is an attention sink, and the sample has one of its own.
            layers.append(torch.cat([own.key_bksd, own.value_bksd]).transpose(1, 2)[:, 1:])
            return own.output_bthd

        self.base(
            torch.tensor([tokens], device=device),
            position_ids=torch.arange(-len(tokens), 0, device=device)[None],
            use_cache=False,
            logits_to_keep=1,
            attend=keep,
        )
        return torch.stack(layers)

    def _layer(self, weights_p: Tensor) -> _Layer:
        pieces = weights_p.split([math.prod(shape) for shape in self._shapes])
        return _Layer(*map(Tensor.view, pieces, self._shapes))

    def _chunked(self, spans: Sequence[tuple[Tensor, Chunk]]) -> _Chunked:
        """Takes each chunk with the tokens that see its neighbours."""
        texts = dict.fromkeys(text for _, chunk in spans for text in chunk.neighbours)
        encoded = list(map(self._encoded, texts))
        sizes = [each.shape[2] for each in encoded]
        places = dict(zip(texts, torch.arange(sum(sizes)).split(sizes), strict=True))
        each = [[places[text] for text in chunk.neighbours] for _, chunk in spans]
        ranks = [[torch.full_like(own, rank) for rank, own in enumerate(c, 1)] for c in each]
        rows = [tokens for tokens, _ in spans], [*map(torch.cat, each)], [*map(torch.cat, ranks)]
        padded = (pad_sequence(own, True, -1).to(self.base.device) for own in rows)
        return _Chunked(torch.cat(encoded, 2), *padded)

    def _cross_attend(self, weights: Sequence[Tensor], chunked: _Chunked, own: _Attended) -> Tensor:
        layer, tokens_cm = self._layer(weights[own.layer]), chunked.tokens_cm
        (k, g), ranks_c111n = layer.gate_kg.shape, chunked.ranks_cn[:, None, None, None]
        encoded = map(_changed, chunked.encoded_l2zkd[own.layer], layer[2:4])
        keys_cnkd, values_cnkd = (each_zkd[chunked.places_cn] for each_zkd in encoded)
        query_bthd = own.query_bhtd.transpose(1, 2) * own.scaling

        own_btkgs = torch.einsum("btkgd,bksd->btkgs", query_bthd.unflatten(2, (k, g)), own.key_bksd)
        own_btkg = own_btkgs.where(own.sees_bts[:, :, None, None], _HIDDEN).logsumexp(-1)
        query_cmhd, output_cmhd, own_cmkg = (
            each.flatten(0, 1)[tokens_cm] for each in (query_bthd, own.output_bthd, own_btkg)
        )

        query_cmkgd = _changed(query_cmhd, layer.query_2rw).unflatten(2, (k, g))
        decay_ckg1n = BIAS_GAIN * layer.decay_kg[..., None, None] * ranks_c111n.clamp(min=1).log()
        scores_ckgmn = torch.einsum("cmkgd,cnkd->ckgmn", query_cmkgd, keys_cnkd)
        scores_ckgmn = scores_ckgmn + (-decay_ckg1n).where(ranks_c111n > 0, _HIDDEN)
        read_cmkgd = torch.einsum("ckgmn,cnkd->cmkgd", scores_ckgmn.softmax(-1), values_cnkd)
        read_cmhd = _changed(read_cmkgd.flatten(2, 3), layer.output_2rw)

        odds_cmkg = scores_ckgmn.logsumexp(-1).movedim(-1, 1) + BIAS_GAIN * layer.bias_kg - own_cmkg
        share_cmh1 = (layer.gate_kg * odds_cmkg.sigmoid()).flatten(2)[..., None]
        added_cmhd, is_token_cm = share_cmh1 * (read_cmhd - output_cmhd), tokens_cm >= 0
        added = tokens_cm[is_token_cm], added_cmhd[is_token_cm]
        return own.output_bthd.flatten(0, 1).index_add(0, *added).view(own.output_bthd.shape)


def _changed(heads_hd: Tensor, matrix_2rw: Tensor) -> Tensor:
    return heads_hd + (heads_hd.flatten(-2) @ matrix_2rw[0].T @ matrix_2rw[1]).view(heads_hd.shape)


def _attention(
    module: Any, *given: Tensor, attend: Callable[[_Attended], Tensor], **options: Any
) -> tuple[Tensor, None]:
    output_bthd, _ = AttentionInterface()["sdpa"](module, *given, **options)
    query, key, value, mask_b1ts = given
    if mask_b1ts is None:  # which stands for the plain causal one
        t, s = query.shape[2], key.shape[2]
        mask_b1ts = query.new_ones(1, 1, t, s, dtype=torch.bool).tril(s - t)
    parts = query, key, value, mask_b1ts[:, 0], output_bthd
    return attend(_Attended(module.layer_idx, *parts, options["scaling"])), None


AttentionInterface.register("lorakiln_retro", _attention)
AttentionMaskInterface.register("lorakiln_retro", AttentionMaskInterface()["sdpa"])
