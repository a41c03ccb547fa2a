"""Says what each C kernel takes, and checks tensors against that: C sees only their addresses."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, float32, int32

WIDTH_MULTIPLE = 16
"""The kernels take only rows that are whole vectors."""
SPARE_ROWS = 8
"""`int8_linear` reads whole tiles, so its scratch buffer needs these extra rows."""


def input_group(inputs: int) -> int:
    """Says how many weights of a row share a scale in `int8_fine_linear`, or a narrow sum."""
    return math.gcd(inputs, 32)


class Operand(NamedTuple):
    dtype: torch.dtype | None
    """None stands for the dtype that the kernels were compiled for."""
    rows: int
    width: int
    stride: int | None = None
    """Rows are so many numbers apart. Unset, the tensor is contiguous."""

    def empty(self, compiled_for: torch.dtype) -> Tensor:
        return torch.empty(self.rows, self.width, dtype=self.dtype or compiled_for)

    def require(self, tensor: Tensor, role: str, kernel: str, compiled_for: torch.dtype) -> None:
        own, rows, width, stride = self
        dtype = own or compiled_for
        if stride is None:
            is_laid_out = tensor.is_contiguous()
        else:
            is_laid_out = tensor.shape[0] == rows and tensor.stride(0) == stride
            is_laid_out = is_laid_out and tensor[:1].is_contiguous()
        fits = is_laid_out and rows >= 0 and tensor.numel() == rows * width
        if not (fits and tensor.dtype is dtype and tensor.is_cpu):
            layout = "contiguous" if stride is None else f"{stride} apart"
            raise ValueError(
                f"{role} of the kernel {kernel} must be {rows} rows of {width} {dtype}, {layout}, "
                f"on the CPU, but is {list(tensor.shape)} {tensor.dtype} with strides "
                f"{tensor.stride()}, on {tensor.device}"
            )
        if own is None and width % WIDTH_MULTIPLE:
            raise ValueError(
                f"{role} of the kernel {kernel} must be a multiple of {WIDTH_MULTIPLE} wide"
            )


def _int8_linear(
    digits: int, rows: int, inputs: int, outputs: int, panel: int, is_narrow: bool
) -> dict[str, Operand]:
    padded = outputs + -outputs % panel
    groups = inputs // input_group(inputs)
    offset = Operand(int32, groups if is_narrow else 1, padded)
    return {
        "y": Operand(None, rows, outputs),
        "x": Operand(None, rows, inputs),
        "bytes": Operand(torch.uint8, digits * rows + SPARE_ROWS, inputs),
        "step": Operand(float32, rows, 1),
        "shrink": Operand(float32, 1, inputs),
        "packed": Operand(int32, padded, inputs // 4),
        "offset": Operand(float32, 1, padded) if digits == 2 else offset,
        "scale": Operand(float32, groups if digits == 2 else 1, padded),
        "bias": Operand(float32, 1, padded),
    }


def _transformer_layer(
    layer: Any, a: Any, slots: int, stride: int, k: int, **_: int
) -> dict[str, Operand]:
    t, widest = a.queries, max(layer.width, layer.inner, a.heads * a.size)
    return {
        "x": Operand(None, t, layer.width),
        "cache": Operand(None, slots, 2 * a.key_heads * a.size),
        **dict.fromkeys(("cos", "sin"), Operand(None, t, a.size)),
        "factors": Operand(None, k, 3 * (layer.width + layer.inner), stride),
        "gains": Operand(float32, t, k),
        **dict.fromkeys(("left", "right"), Operand(None, t, widest)),
        "normed": Operand(None, t, layer.width),
        "bytes": Operand(torch.uint8, 2 * t + SPARE_ROWS, widest),
        "step": Operand(float32, t, 1),
        "hidden": Operand(float32, t, k),
    }


def tree_scratch(size: int, room: int, threads: int) -> Operand:
    """Each of `room` keys has two indices, two vectors of scores and six rows."""
    return Operand(float32, threads * room, 2 + 2 * WIDTH_MULTIPLE + 6 * size)


def _widest(layer: Any, a: Any) -> int:
    return max(layer.width, 2 * layer.inner, (a.heads + 2 * a.key_heads) * a.size)


def _training_layer(layer: Any, a: Any, n: Any) -> dict[str, Operand]:
    t, widest = a.queries, _widest(layer, a)
    return {
        "x": Operand(None, t, layer.width),
        "qkv": Operand(None, t, (a.heads + 2 * a.key_heads) * a.size),
        "middle": Operand(None, t, layer.width),
        "gate_up": Operand(None, 2 * t, layer.inner),
        "hidden": Operand(float32, 3 * t, n.rank),
        "factors": Operand(float32, n.slots * n.rank, 3 * (layer.width + layer.inner), n.stride),
        "gains": Operand(float32, 1, n.rank),
        "starts": Operand(int32, 1, n.runs + 1),
        "slot": Operand(int32, 1, n.runs),
        "bounds": Operand(int32, 1, n.trees + 1),
        **dict.fromkeys(("cos", "sin"), Operand(None, t, a.size)),
        "left": Operand(None, t, widest),
        "bytes": Operand(torch.uint8, t + SPARE_ROWS, widest),
        "step": Operand(float32, t, 1),
        "scratch": tree_scratch(a.size, n.room, n.threads),
    }


OPERANDS: dict[str, Callable[..., dict[str, Operand]]] = {
    "rms_norm": lambda _, rows, width, **__: {
        **dict.fromkeys(("y", "x"), Operand(None, rows, width)),
        "weight": Operand(None, 1, width),
    },
    "rms_norm_backward": lambda _, rows, width, **__: {
        **dict.fromkeys(("dx", "dy", "x"), Operand(None, rows, width)),
        "weight": Operand(None, 1, width),
    },
    "gated_gelu": lambda rows, width, **_: {
        "y": Operand(None, rows, width),
        "x": Operand(None, rows, 2 * width),
    },
    "lora_shrink": lambda stride, c, t, k, width, **_: {
        "hidden": Operand(float32, c * t, k),
        "x": Operand(None, c * t, width),
        "factors": Operand(None, c * k, width, stride),
        "gains": Operand(float32, c * t, k),
    },
    "lora_expand": lambda stride, c, t, k, width, **_: {
        "y": Operand(None, c * t, width),
        "hidden": Operand(float32, c * t, k),
        "factors": Operand(None, c * k, width, stride),
    },
    "lora_gradient": lambda c, t, k, width, **_: {
        "gradient": Operand(None, c * k, width),
        "hidden": Operand(float32, c * t, k),
        "x": Operand(None, c * t, width),
    },
    "int8_linear": partial(_int8_linear, 1),
    "int8_fine_linear": partial(_int8_linear, 2),
    "transformer_layer": _transformer_layer,
    "attention": lambda a, **_: {"out": Operand(None, a.queries * a.heads, a.size)},
    "tree_attention": lambda a, trees, room, threads, **_: {
        "out": Operand(None, a.queries * a.heads, a.size),
        "scratch": tree_scratch(a.size, room, threads),
        "bounds": Operand(int32, 1, trees + 1),
    },
    "tree_attention_backward": lambda a, trees, room, threads, **_: {
        "dq": Operand(None, a.queries, a.heads * a.size, a.q_stride),
        "dk": Operand(None, a.queries, a.key_heads * a.size, a.k_stride),
        "dv": Operand(None, a.queries, a.key_heads * a.size, a.v_stride),
        "dout": Operand(None, a.queries * a.heads, a.size),
        "scratch": tree_scratch(a.size, room, threads),
        "bounds": Operand(int32, 1, trees + 1),
    },
    "training_layer": lambda layer, a, n, **_: {
        "y": Operand(None, a.queries, layer.width),
        **_training_layer(layer, a, n),
    },
    "training_layer_backward": lambda layer, a, n, _, **__: {
        "dx": Operand(None, a.queries, layer.width),
        "gradient": _training_layer(layer, a, n)["factors"],
        **dict.fromkeys(("right", "wide"), Operand(None, a.queries, _widest(layer, a))),
        "dhidden": Operand(float32, a.queries, n.rank),
        **_training_layer(layer, a, n),
    },
    "adam": lambda slots, count, **_: {
        **dict.fromkeys(
            ("weights", "mean", "square", "gradient"),
            Operand(float32, slots * (count // WIDTH_MULTIPLE), WIDTH_MULTIPLE),
        ),
        "factors": Operand(float32, slots, 6),
    },
    "head_loss": lambda rows, vocabulary, width, **_: {
        "loss": Operand(float32, rows, 1),
        "dx": Operand(float32, rows, width),
        "logits": Operand(None, rows, vocabulary),
        "head": Operand(None, vocabulary, width),
        "targets": Operand(int32, rows, 1),
    },
}
"""Given a kernel's other arguments and the int8 `panel`, each lists its tensors, in order."""
