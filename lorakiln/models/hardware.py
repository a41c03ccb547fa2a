"""Chooses the device, the precision that it is fast at, and its batch sizes."""

import ctypes
import os
import platform
import socket
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from lorakiln.schemas.config import Precision
from lorakiln.schemas.errors import ConfigError
from lorakiln.schemas.results import Device
from lorakiln.schemas.work import GPU_SHARE_VARIABLE

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_MAX = -1, -2, -4
"""These are mallopt's parameters, from malloc.h."""


def best_device() -> torch.device:
    """Returns this process's own GPU, or else the CPU."""
    if not torch.cuda.is_available():
        return torch.device("cpu")
    # cuDNN builds a plan for each new shape, and under a mask has given NaN gradients at some.
    torch.backends.cuda.enable_cudnn_sdp(False)
    # Without an index, transformers loads onto GPU 0.
    return torch.device("cuda", torch.cuda.current_device())


def require_gpu(stage: str) -> None:
    """Raises unless torch sees the GPU that Ray has given this process."""
    if torch.cuda.is_available():
        return
    cause = f"torch {torch.__version__} is built without CUDA"
    if torch.backends.cuda.is_built():
        cause = (
            f"torch sees none (CUDA_VISIBLE_DEVICES={os.environ.get('CUDA_VISIBLE_DEVICES')}); "
            "check the driver, and in a container NVIDIA_VISIBLE_DEVICES and LD_LIBRARY_PATH"
        )
    raise ConfigError(
        f"the {stage} worker on {socket.gethostname()} was given a GPU, but {cause}. To use the "
        "CPU, set resources.augment.gpus=0 and resources.train.gpus=0"
    )


def describe(device: torch.device, dtype: torch.dtype, int8: bool = False) -> Device:
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else None
    return Device(device.type, "int8" if int8 else str(dtype).removeprefix("torch."), name)


def compute_dtype(precision: Precision, device: torch.device) -> torch.dtype:
    if precision != "auto":
        return getattr(torch, precision)
    # Emulated bfloat16 is many times slower than float32, so only native support counts.
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        flags = torch.cpu.get_capabilities()
        native = bool(flags.get("avx512_bf16") or flags.get("amx_bf16"))
    return torch.bfloat16 if native else torch.float32


def prefers_int8(precision: Precision, device: torch.device) -> bool:
    """Says whether to multiply by frozen weights in int8, which x86 does at twice the rate.

    With AMX, bfloat16 products are so fast that quantizing would cost more than it saves.
    """
    if precision != "auto" or device.type != "cpu":
        return False
    flags = torch.cpu.get_capabilities()
    return bool(flags.get("avx2") and not flags.get("amx_bf16"))


def to_device(
    arrays: Sequence[ArrayLike], device: torch.device, dtype: type[np.generic] = np.int64
) -> list[Tensor]:
    """Copies the arrays to the device in one non-blocking transfer."""
    shaped = [np.asarray(array, dtype) for array in arrays]
    flat = torch.from_numpy(np.concatenate([array.ravel() for array in shaped]))
    if device.type == "cuda":
        flat = flat.pin_memory()
    pieces = flat.to(device, non_blocking=True).split([array.size for array in shaped])
    return [piece.view(array.shape) for piece, array in zip(pieces, shaped, strict=True)]


def training_tokens(model: Any) -> int:
    """Returns the token budget of a training pass: on a GPU, what half its free memory holds."""
    if model.device.type != "cuda":
        return 768
    config = model.config.get_text_config()
    inner = getattr(config, "intermediate_size", None)
    inner = inner if isinstance(inner, int) else 4 * config.hidden_size
    per_layer = 12 * config.hidden_size + 4 * inner
    numbers = config.num_hidden_layers * per_layer + 2 * config.vocab_size
    # A power of two, so that a full pass is also a full bucket.
    return 1 << (_how_many_fit(model, numbers, low=256, high=8192).bit_length() - 1)


def generation_rows(model: Any) -> int:
    """Returns the batch size for generation, assuming a KV cache of 1,500 tokens a sequence."""
    if model.device.type != "cuda":
        return 96
    config = model.config
    share = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
    width = config.hidden_size * share // config.num_attention_heads
    numbers = 1500 * (2 * config.num_hidden_layers * width + 4 * config.hidden_size)
    return _how_many_fit(model, numbers, low=8, high=512)


def keep_freed_memory() -> None:
    """Stops glibc from returning each freed tensor's pages, only to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_MMAP_MAX, 0)
        mallopt(_TRIM_THRESHOLD, 2**31 - 1)
        mallopt(_TOP_PAD, 64 << 20)


def _how_many_fit(model: Any, numbers_each: int, low: int, high: int) -> int:
    free, total = torch.cuda.mem_get_info(model.device)
    # What is free may be a neighbour's, which has yet to load its model or fill its batches.
    share = float(os.environ.get(GPU_SHARE_VARIABLE, 1))
    free = min(free, int(share * total) - torch.cuda.memory_reserved(model.device))
    return max(low, min(high, free // 2 // (numbers_each * model.dtype.itemsize)))
