"""Adds a neighbour encoder and chunked cross-attention to a frozen base.

Both start from the base's own attention, which already copies from a text. The encoder is the
base's layers, and a learned change to each layer's keys and values. Cross-attention has the base's
queries and output, each with a learned change, and takes from self-attention the share that one
softmax over both would give it.

Shapes: l layers, b samples, t tokens, n neighbours' tokens, k key heads, g queries for each, d a
head's size, w all of a token's heads, p a layer's weights.
"""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface, Cache

from lorakiln.models.chat import Chat
from lorakiln.models.loading import context_length, load_language_model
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


class RetroModel:
    def __init__(self, folder: Path, base_fingerprint: str | None = None) -> None:
        self.base = load_language_model(folder, "float32")
        self.chat, config = Chat.load(folder, base_fingerprint), self.base.config
        self.context_length = context_length(config) - NEIGHBOUR_TOKENS
        is_rotary = bool(getattr(config, "rope_parameters", None))
        is_open = self.base._can_set_attn_implementation() and config._attn_implementation == "sdpa"
        if not (is_rotary and is_open) or "mamba" in str(getattr(config, "layer_types", "")):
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
        """Returns each sample's logits from the index `first` on, after any cached tokens."""
        device, start = self.base.device, cache.get_seq_length() if cache else 0
        length = max(map(len, tokens))
        tokens_bt = torch.tensor([[*own, *[0] * (length - len(own))] for own in tokens])
        texts, ranks_btz = _ranks(chunks, length)
        attend = partial(_unchanged, lambda *_: None)
        if texts:
            each = list(map(self._encoded, texts))
            sizes_z = torch.tensor([encoded.shape[2] for encoded in each])
            ranks_btn = ranks_btz[:, start:].repeat_interleave(sizes_z, dim=2).to(device)
            attend = partial(self._cross_attend, weights_lp.unbind(), torch.cat(each, 2), ranks_btn)
        return self.base(
            tokens_bt[:, start:].to(device),
            past_key_values=cache,
            use_cache=cache is not None,
            logits_to_keep=length - first,
            attend=attend,
        ).logits

    @torch.no_grad()
    def _encode(self, text: str) -> Tensor:
        """Returns each layer's keys and values, at the positions just before a sample's."""
        tokens = self.chat.windows(f"{text}\n", NEIGHBOUR_TOKENS)[0].tokens
        layers, device = list[Tensor](), self.base.device

        def keep(key_1knd: Tensor, value_1knd: Tensor) -> None:
            # The first token is an attention sink, and the sample has one of its own.
            layers.append(torch.cat([key_1knd, value_1knd]).transpose(1, 2)[:, 1:])

        self.base(
            torch.tensor([tokens], device=device),
            position_ids=torch.arange(-len(tokens), 0, device=device)[None],
            use_cache=False,
            logits_to_keep=1,
            attend=partial(_unchanged, keep),
        )
        return torch.stack(layers)

    def _layer(self, weights_p: Tensor) -> _Layer:
        pieces = weights_p.split([math.prod(shape) for shape in self._shapes])
        return _Layer(*map(Tensor.view, pieces, self._shapes))

    def _cross_attend(
        self, weights: Sequence[Tensor], encoded_l2nkd: Tensor, ranks_btn: Tensor, own: "_Attended"
    ) -> Tensor:
        layer, (b, _, t, d) = self._layer(weights[own.layer]), own.query_bhtd.shape
        (k, g), (keys_nkd, values_nkd) = layer.gate_kg.shape, encoded_l2nkd[own.layer]
        keys_nkd, values_nkd = map(_changed, (keys_nkd, values_nkd), layer[2:4])
        query_bthd = own.query_bhtd.transpose(1, 2) * own.scaling

        own_btkgs = torch.einsum("btkgd,bksd->btkgs", query_bthd.unflatten(2, (k, g)), own.key_bksd)
        s = own_btkgs.shape[-1]
        later_ts = own_btkgs.new_full((t, s), _HIDDEN).triu(s - t + 1)
        own_btkg = (own_btkgs + later_ts[:, None, None]).logsumexp(-1)

        query_btkgd = _changed(query_bthd, layer.query_2rw).unflatten(2, (k, g))
        scores_btkgn = torch.einsum("btkgd,nkd->btkgn", query_btkgd, keys_nkd)
        ranks_bt11n = ranks_btn[:, :, None, None]
        scores_btkgn = torch.addcmul(
            scores_btkgn + _HIDDEN * (ranks_bt11n == 0),
            ranks_bt11n.clamp(min=1).log(),
            -BIAS_GAIN * layer.decay_kg[..., None],
        )
        read_btkgd = torch.einsum("btkgn,nkd->btkgd", scores_btkgn.softmax(-1), values_nkd)
        read_bthd = _changed(read_btkgd.reshape(b, t, k * g, d), layer.output_2rw)

        odds_btkg = scores_btkgn.logsumexp(-1) + BIAS_GAIN * layer.bias_kg - own_btkg
        share_bth1 = (layer.gate_kg * odds_btkg.sigmoid()).reshape(b, t, k * g, 1)
        return own.output_bthd + share_bth1 * (read_bthd - own.output_bthd)


def _ranks(chunks: Sequence[Sequence[Chunk]], length: int) -> tuple[list[str], Tensor]:
    """Returns the distinct neighbours z, and each one's rank for each token, or 0 if it is hidden.

    A token sees the neighbours of the chunk before its own, and no others.
    """
    texts = list(dict.fromkeys(text for own in chunks for c in own for text in c.neighbours))
    ranks_btz = torch.zeros(len(chunks), length, len(texts))
    for b, own in enumerate(chunks):
        for chunk in own:
            ranks_btz[b, chunk.end :] = 0
            for rank, text in enumerate(chunk.neighbours, 1):
                ranks_btz[b, chunk.end :, texts.index(text)] = rank
    return texts, ranks_btz


def _changed(heads_hd: Tensor, matrix_2rw: Tensor) -> Tensor:
    return heads_hd + (heads_hd.flatten(-2) @ matrix_2rw[0].T @ matrix_2rw[1]).view(heads_hd.shape)


class _Attended(NamedTuple):
    """Describes one layer's self-attention, of t tokens to s."""

    layer: int
    query_bhtd: Tensor
    key_bksd: Tensor
    value_bksd: Tensor
    output_bthd: Tensor
    scaling: float


def _unchanged(watch: Callable[[Tensor, Tensor], None], own: _Attended) -> Tensor:
    watch(own.key_bksd, own.value_bksd)
    return own.output_bthd


def _attention(
    module: nn.Module, *given: Tensor, attend: Callable[[_Attended], Tensor], **options: Any
) -> tuple[Tensor, None]:
    output_bthd, _ = AttentionInterface()["sdpa"](module, *given, **options)
    query, key, value, *_ = given
    return attend(
        _Attended(module.layer_idx, query, key, value, output_bthd, options["scaling"])
    ), None


AttentionInterface.register("lorakiln_retro", _attention)
AttentionMaskInterface.register("lorakiln_retro", AttentionMaskInterface()["sdpa"])
