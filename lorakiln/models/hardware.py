"""Chooses the device, the precision that it is fast at, and how much to give it at once."""

import ctypes
import platform
from typing import Any

import torch

from lorakiln.schemas.config import Precision

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD = -1, -2, -3
"""From malloc.h."""


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def is_out_of_memory(error: Exception) -> bool:
    """On a CPU, torch says so only in words."""
    in_words = isinstance(error, RuntimeError) and "DefaultCPUAllocator" in str(error)
    return in_words or isinstance(error, MemoryError | torch.OutOfMemoryError)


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


def training_tokens(model: Any) -> int:
    """For one pass. A CPU gains nothing from more; a GPU takes what half its free memory holds."""
    if model.device.type != "cuda":
        return 1024
    config = model.config
    per_layer = 12 * config.hidden_size + 4 * config.intermediate_size
    numbers = config.num_hidden_layers * per_layer + 2 * config.vocab_size
    return _fitting(model, numbers, least=256, most=8192)


def generation_rows(model: Any) -> int:
    """Likewise, reckoning with a cache of 1,500 tokens a row."""
    if model.device.type != "cuda":
        return 96
    config = model.config
    share = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
    width = config.hidden_size * share // config.num_attention_heads
    numbers = 1500 * (2 * config.num_hidden_layers * width + 4 * config.hidden_size)
    return _fitting(model, numbers, least=8, most=512)


def keep_freed_memory() -> None:
    """glibc hands back the pages of each large tensor that is freed, and faults them in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_MMAP_THRESHOLD, 32 << 20)  # the most that it allows
        mallopt(_TRIM_THRESHOLD, 2**31 - 1)
        mallopt(_TOP_PAD, 64 << 20)


def _fitting(model: Any, numbers_each: int, least: int, most: int) -> int:
    free, _ = torch.cuda.mem_get_info(model.device)
    return max(least, min(most, free // 2 // (numbers_each * model.dtype.itemsize)))
