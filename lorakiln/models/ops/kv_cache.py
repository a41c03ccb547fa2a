"""Computes attention over a KV cache, for continuous batching.

One pass reads the new tokens of all sequences as a single row. Each token's keys and values go to a
slot of a shared KV cache, and a sequence gathers its own slots alone, even as padding. So no number
of one sequence ever enters another's attention, not even under a mask.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface

from lorakiln.models.hardware import to_device
from lorakiln.models.ops.attention import additive_mask, attend, attention_dtype, inverse_order

PAGED_ATTENTION = "lorakiln_paged"
_KEYS_STEP = 32
"""Lengths are rounded up to this, since a CPU compiles a kernel for each new shape."""


class KVCache:
    """Holds keys and values in slots. It grows to the peak number of tokens, and never shrinks."""

    def __init__(self) -> None:
        self._layers: dict[int, Tensor] = {}
        self._free: list[int] = []
        self._size = 0

    @property
    def in_use(self) -> int:
        return self._size - len(self._free)

    def allocate(self, count: int) -> list[int]:
        if count > len(self._free):
            size = -(-(self.in_use + count) // 1024) * 1024
            self._free[:0], self._size = reversed(range(self._size, size)), size
        return [self._free.pop() for _ in range(count)]

    def free(self, slots: list[int]) -> None:
        self._free += reversed(slots)
        slots.clear()

    def layer(self, index: int, like: Tensor) -> Tensor:
        """Returns a layer's whole cache, in which each slot is like a row of `like`."""
        cache = self._layers.get(index, like[:0])
        if len(cache) < self._size:
            self._layers[index] = like.new_empty(self._size, *like.shape[1:])
            self._layers[index][: len(cache)] = cache
        return self._layers[index]


class AttentionMetadata:
    """Describes one pass's layout to all layers. Similar sequences are padded into one block."""

    def __init__(
        self, kv_cache: KVCache, sequences: Sequence[tuple[list[int], int]], device: Any
    ) -> None:
        """Takes for each sequence the slots of all its tokens, and how many of those are new."""
        slots: list[int] = []
        positions: list[int] = []
        groups: dict[tuple[int, int], list[tuple[int, list[int], int]]] = {}
        for own, new in sequences:
            kind = ((new - 1).bit_length() + 1) // 2, (max(len(own), 64) - 1).bit_length()
            groups.setdefault(kind, []).append((len(slots), own, new))
            slots += own[-new:]
            positions += range(len(own) - new, len(own))
        self.kv_cache = kv_cache
        self.slot_t, self.positions_t = to_device([slots, positions], device)
        self._blocks: list[tuple[Tensor, Tensor]] = []
        for group in groups.values():
            width = max(new for _, _, new in group)
            length = -(-max(len(own) for _, own, _ in group) // _KEYS_STEP) * _KEYS_STEP
            places = [[at + min(w, new - 1) for w in range(width)] for at, _, new in group]
            padded = [own + own[:1] * (length - len(own)) for _, own, _ in group]
            place_sw, slot_sl = to_device([places, padded], device)
            self._blocks.append((place_sw, slot_sl))
        self._layouts: dict[Any, Any] = {}
        self.last_layer: tuple[Tensor, Tensor, float] | None = None
        """Holds the queries, keys and scaling of the layer that ran last."""

    def blocks(
        self, key_heads: int, group: int, window: int | None, dtype: torch.dtype
    ) -> tuple[list[tuple[Tensor, Tensor, Tensor]], Tensor]:
        """Returns each block's query rows, cache rows and mask, and the inverse permutation."""
        if (kind := (key_heads, group, window, dtype)) in self._layouts:
            return self._layouts[kind]
        heads, device = key_heads * group, self.slot_t.device
        head_h1 = torch.arange(heads, device=device)[:, None]
        state_21k1 = torch.arange(2 * key_heads, device=device).view(2, 1, -1, 1)
        blocks = []
        for place_sw, slot_sl in self._blocks:
            key_l = torch.arange(slot_sl.shape[1], device=device)
            behind_swl = self.positions_t[place_sw][:, :, None] - key_l
            hidden_swl = (behind_swl < 0) | (behind_swl >= (window or len(key_l)))
            query_n = (place_sw[:, None] * heads + head_h1).flatten()
            state_m = (slot_sl[:, None] * 2 * key_heads + state_21k1).flatten()
            blocks.append((query_n, state_m, additive_mask(hidden_swl, group, dtype)))
        there_n = torch.cat([query_n for query_n, _, _ in blocks])
        # Padding repeats a sequence's last query, so any of the copies may be the one taken back.
        self._layouts[kind] = blocks, inverse_order(there_n, len(self.slot_t) * heads)
        return self._layouts[kind]


def _paged_attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    attn_metadata: AttentionMetadata | None = None,
    scaling: float | None = None,
    sliding_window: int | None = None,
    softcap: float | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    """Takes [1, heads, t, d] and returns [1, t, heads, d], as transformers expects."""
    terms = (each for each in others.values() if isinstance(each, Tensor))
    if attention_mask is not None or any(each.is_floating_point() for each in terms):
        raise ValueError("its attention has a mask, a bias or sinks of its own")
    if attn_metadata is None or value.shape != key.shape:
        raise ValueError("its attention takes other arguments than the usual")
    heads, tokens, size = query.shape[1:]
    scaling = scaling or size**-0.5
    attn_metadata.last_layer = query, key, scaling
    key_heads, group = key.shape[1], heads // key.shape[1]
    states_thd = torch.cat([key, value], dim=1)[0].transpose(0, 1)
    cache = attn_metadata.kv_cache.layer(module.layer_idx, states_thd)
    cache.index_copy_(0, attn_metadata.slot_t, states_thd)
    cache_md, queries_md = cache.view(-1, size), query.transpose(1, 2).reshape(-1, size)
    dtype = attention_dtype(query, softcap)
    blocks, back_m = attn_metadata.blocks(key_heads, group, sliding_window, dtype)
    outputs = []
    for query_n, state_m, mask in blocks:
        q = queries_md.index_select(0, query_n).view(len(mask), key_heads, -1, size)
        k, v = cache_md.index_select(0, state_m).view(2, len(mask), key_heads, -1, size)
        outputs.append(attend(q, k, v, mask, scaling, softcap).reshape(-1, size))
    return torch.cat(outputs).index_select(0, back_m).view(1, tokens, heads, size), None


AttentionInterface.register(PAGED_ATTENTION, _paged_attention)
