"""Holds what the threads of a serving process share: its cores, and its loaded models."""

import math
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, TypeVar

from lorakiln.models.device_errors import DeviceError, as_device_error, as_unavailable
from lorakiln.schemas.asking import DEFAULT_CACHE_MB

Result = TypeVar("Result")


class ComputeThread:
    """Runs one piece of work at a time, since each uses all the cores."""

    def __init__(self, own_thread: bool = False) -> None:
        # Each thread that computes gets its own OpenMP team, and idle teams slow the busy one.
        # So a server, whose requests come on many threads, moves the work to one.
        self._thread = ThreadPoolExecutor(1, "lorakiln-models") if own_thread else None
        self._lock = threading.Lock()
        self.device_error: DeviceError | None = None
        self.passes = self.sequences = 0
        """Count the base model's forward passes, and the sequences in all of them."""

    def run(self, work: Callable[[], Result]) -> Result:
        try:
            if self._thread:
                return self._thread.submit(work).result()
            with self._lock:
                return work()
        except Exception as error:
            if (failure := self.record_error(error)) is error:
                raise
            raise failure from error

    def record_error(self, error: Exception) -> Exception:
        """Returns the error to raise, and notes one that has left this process without its GPU."""
        self.device_error = self.device_error or as_device_error(error)
        if (failure := as_unavailable(error) or error) is not error:
            failure.__cause__ = error
        return failure


class ModelCache:
    """Keeps one model or index for each role, for all threads and all snapshots."""

    def __init__(self) -> None:
        self._loaded: dict[str, tuple[object, Any]] = {}
        self._locks: dict[str, threading.Lock] = {}

    def get(self, role: str, identity: object, load: Callable[[], Result]) -> Result:
        """Returns what was loaded for the role, and loads again if its identity has changed."""
        with self._locks.setdefault(role, threading.Lock()):
            if role not in self._loaded or self._loaded[role][0] != identity:
                self._loaded[role] = identity, load()
            return self._loaded[role][1]

    def peek(self, role: str) -> Any:
        return self._loaded[role][1] if role in self._loaded else None


@dataclass(frozen=True)
class Runtime:
    compute: ComputeThread = field(default_factory=ComputeThread)
    models: ModelCache = field(default_factory=ModelCache)
    adapter_cache_bytes: int = DEFAULT_CACHE_MB << 20
    store_timeout: float = math.inf
