"""Counts what a GPU would launch and wait for, on any device."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.profiler import ProfilerActivity, profile
from torch.utils._python_dispatch import TorchDispatchMode

_NO_KERNEL = ("empty", "new_empty", "_unsafe_view", "lift_fresh")
_WAITING_OPS = ("_local_scalar_dense", "nonzero", "masked_select", "bincount", "_unique", "unique")
_GENERATED = re.compile(r"^triton_|cpp_fused")
_READS = (Tensor.tolist, Tensor.cpu)


@dataclass
class Counts:
    launches: int = 0
    """Operators that are no views."""
    syncs: int = 0
    """Reads by the host, results whose size depends on the data, and blocking uploads."""


class _Operators(TorchDispatchMode):
    def __init__(self, counts: Counts) -> None:
        super().__init__()
        self._counts = counts

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Lets compiled code run as it is, where it would otherwise run eagerly."""
        return True

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = op.overloadpacket.__name__
        self._counts.launches += not (op.is_view or name.startswith(_NO_KERNEL))
        indexes = args[1] if name in ("index", "index_put_") else ()
        by_mask = any(each is not None and each.dtype == torch.bool for each in indexes)
        self._counts.syncs += by_mask or name.startswith(_WAITING_OPS)
        return op(*args, **kwargs or {})


class _Transfers(TorchFunctionMode):
    def __init__(self, counts: Counts) -> None:
        super().__init__()
        self._counts = counts

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        copies = function is Tensor.new_tensor or (function is torch.tensor and "device" in kwargs)
        self._counts.syncs += copies or function in _READS
        return function(*args, **kwargs)


@contextmanager
def counting() -> Iterator[Counts]:
    counts = Counts()
    with _Transfers(counts), _Operators(counts):
        yield counts


@contextmanager
def counting_compiled() -> Iterator[Counts]:
    """Counts generated kernels too, at the end, and no transfers, lest dynamo compile anew."""
    counts = Counts()
    with profile(activities=[ProfilerActivity.CPU]) as profiled, _Operators(counts):
        yield counts
    counts.launches += sum(bool(_GENERATED.search(event.name)) for event in profiled.events())
