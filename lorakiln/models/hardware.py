"""Chooses the device, and the precision that it is fast at."""

import torch

from lorakiln.schemas.config import Precision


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
