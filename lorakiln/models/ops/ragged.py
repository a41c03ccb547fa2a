"""Computes attention on a CPU, in which each query has its own list of keys."""

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor
from torch.nn.functional import pad

from lorakiln.models.ops.native import Kernels
from lorakiln.models.ops.operands import WIDTH_MULTIPLE, Operand, tree_scratch

MAX_HEAD_SIZE = 256


@dataclass(frozen=True)
class KeyLists:
    """Query t sees the `count_t[t]` keys that are listed in `keys_n` from `first_t[t]` on."""

    keys_n: NDArray[np.int32]
    first_t: NDArray[np.int32]
    count_t: NDArray[np.int32]

    def __post_init__(self) -> None:
        keys_n, first_t, count_t = arrays = self.keys_n, self.first_t, self.count_t
        if not (
            all(a.dtype == np.int32 and a.ndim == 1 and a.flags.c_contiguous for a in arrays)
            and len(first_t) == len(count_t)
            and (keys_n >= 0).all()
            and ((first_t >= 0) & (count_t > 0) & (count_t <= len(keys_n) - first_t)).all()
        ):
            raise ValueError("each query needs a list of keys within `keys_n`, in plain int32")

    @classmethod
    def of(cls, *arrays: ArrayLike) -> Self:
        return cls(*(np.ascontiguousarray(array, np.int32) for array in arrays))

    @classmethod
    def of_trees(cls, positions_t: NDArray[Any], end_t: NDArray[Any], window: int | None) -> Self:
        """Lists as each token's keys its path from the root. Tokens up to its `end_t` see it."""
        token_t, length_t = np.arange(len(end_t)), positions_t + 1
        stop_t, seen_by_t = length_t.cumsum(), end_t - token_t
        key_n = token_t.repeat(seen_by_t)
        query_n = np.arange(len(key_n)) + (end_t - seen_by_t.cumsum())[key_n]
        keys_n = np.empty_like(key_n)
        keys_n[(stop_t - length_t)[query_n] + positions_t[key_n]] = key_n
        count_t = length_t.clip(max=window)
        return cls.of(keys_n, stop_t - count_t, count_t)

    @cached_property
    def max_keys(self) -> int:
        return int(self.count_t.max(initial=0))

    @cached_property
    def highest_key(self) -> int:
        return int(self.keys_n.max(initial=-1))

    def stay_within(self, bounds_b: NDArray[Any]) -> bool:
        """Says whether the bounds cut all the tokens into trees, which see only themselves."""
        size_b, (lowest_t, highest_t) = np.diff(bounds_b), self._extremes
        if bounds_b[0] or bounds_b[-1] != len(lowest_t) or (size_b < 0).any():
            return False
        start_t, stop_t = bounds_b[:-1].repeat(size_b), bounds_b[1:].repeat(size_b)
        return bool(((lowest_t >= start_t) & (highest_t < stop_t)).all())

    @cached_property
    def _extremes(self) -> list[NDArray[np.int32]]:
        edges = np.column_stack([self.first_t, self.first_t + self.count_t]).ravel()
        keys_n = np.append(self.keys_n, 0)  # the last list ends at an index too
        return [each.reduceat(keys_n, edges)[::2] for each in (np.minimum, np.maximum)]


class PositionBias:
    """The score of query t for the n-th key in its list gains `table_hx[head, at_t[t] + n]`."""

    def __init__(self, table_hx: Tensor, at_t: ArrayLike) -> None:
        # The kernel reads whole vectors.
        self.table_hx = pad(table_hx.float(), (0, WIDTH_MULTIPLE)).contiguous()
        self.at_t = np.ascontiguousarray(at_t, np.int32)


def is_supported(kernels: Kernels, head_size: int) -> bool:
    return kernels.supports(head_size) and head_size <= MAX_HEAD_SIZE


def ragged_attention(
    kernels: Kernels,
    qkv: tuple[Tensor, Tensor, Tensor],
    lists: KeyLists,
    scaling: float = 1,
    bias: PositionBias | None = None,
) -> Tensor:
    """Returns attention over q, k and v, each [tokens, heads, size] with any token stride."""
    out_thd = qkv[0].new_empty(qkv[0].shape)
    kernels("attention", out_thd, attention_arguments(kernels, qkv, lists, scaling, bias))
    return out_thd


def tree_sizes(lists: KeyLists, bounds_b: Tensor) -> tuple[int, int, int]:
    """Returns the kernels' `trees`, `room` and `threads`, or raises ValueError at wrong bounds."""
    if not lists.stay_within(bounds_b.numpy()):
        raise ValueError("the bounds must cover all tokens, and no key lie outside its tree")
    longest = int(np.diff(bounds_b.numpy()).max(initial=0))
    return len(bounds_b) - 1, longest + -longest % WIDTH_MULTIPLE, torch.get_num_threads()


class TreeAttention(torch.autograd.Function):
    """Computes self-attention and its gradient. `bounds_b` has each tree's start, then the end."""

    @staticmethod
    def forward(
        ctx: Any, kernels: Kernels, lists: KeyLists, bounds_b: Tensor, scaling: float, *qkv: Tensor
    ) -> Any:
        q, k, v = (each.contiguous() for each in qkv)
        sizes = tree_sizes(lists, bounds_b)
        arguments = attention_arguments(kernels, (q, k, v), lists, scaling, None)
        scratch = tree_scratch(q.shape[2], *sizes[1:]).empty(kernels.dtype).zero_()
        ctx.save_for_backward(q, k, v)
        ctx.kernels, ctx.lists = kernels, lists  # `arguments` has the addresses of the lists
        ctx.rest = scratch, arguments, bounds_b.int(), *sizes
        kernels("tree_attention", out_thd := torch.empty_like(q), *ctx.rest)
        return out_thd

    @staticmethod
    def backward(ctx: Any, dout_thd: Tensor) -> Any:
        gradients = [*map(torch.empty_like, ctx.saved_tensors)]
        ctx.kernels("tree_attention_backward", *gradients, dout_thd.contiguous(), *ctx.rest)
        return None, None, None, None, *gradients


_POINTERS = "q k v keys first count bias_at bias"
_LONGS = "q_stride k_stride v_stride bias_stride queries heads key_heads size most_keys"


class _Arguments(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in _POINTERS.split()),
        *((name, ctypes.c_long) for name in _LONGS.split()),
        ("scaling", ctypes.c_float),
    )


def attention_arguments(
    kernels: Kernels,
    qkv: Sequence[Tensor],
    lists: KeyLists,
    scaling: float,
    bias: PositionBias | None,
) -> _Arguments:
    """Returns the kernel's arguments, or raises ValueError if it would read outside them."""
    (_, heads, size), (keys, key_heads, _) = qkv[0].shape, qkv[1].shape
    queries = len(lists.count_t)
    if not (is_supported(kernels, size) and key_heads and heads % key_heads == 0):
        raise ValueError(f"the kernel attention can't group {heads} heads of {size} by {key_heads}")
    shapes = (queries, heads * size), *[(keys, key_heads * size)] * 2
    for name, tensor, shape in zip("qkv", qkv, shapes, strict=True):
        operand = Operand(None, *shape, tensor.stride(0))
        operand.require(tensor, name, "attention", kernels.dtype)
    if lists.highest_key >= keys:
        raise ValueError(f"the kernel attention has {keys} keys, but is to see {lists.highest_key}")
    if bias:
        at_t, width = bias.at_t, bias.table_hx.shape[-1]
        Operand(torch.float32, heads, width).require(
            bias.table_hx, "bias", "attention", kernels.dtype
        )
        room_t = width - WIDTH_MULTIPLE - lists.count_t
        if at_t.shape != room_t.shape or ((at_t < 0) | (at_t > room_t)).any():
            raise ValueError("the bias must have a value for each key of each query")
    return _Arguments(
        *(each.data_ptr() for each in qkv),
        *(array.ctypes.data for array in (lists.keys_n, lists.first_t, lists.count_t)),
        *((bias.at_t.ctypes.data, bias.table_hx.data_ptr()) if bias else (None, None)),
        *(each.stride(0) for each in qkv),
        bias.table_hx.stride(0) if bias else 0,
        *(queries, heads, qkv[1].shape[1], size, lists.max_keys, scaling),
    )
