"""Where models load and compute: one piece of work at a time, since each uses all the cores."""

import math
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from lorakiln.models.device_errors import DeviceError, as_device_error
from lorakiln.schemas.asking import DEFAULT_CACHE_MB

Result = TypeVar("Result")


class Workbench:
    def __init__(
        self,
        own_thread: bool = False,
        cache_bytes: int = DEFAULT_CACHE_MB << 20,
        patience: float = math.inf,
    ) -> None:
        """Every thread that computes gets a team of OpenMP's, and idle teams slow the busy one.
        So where requests come on many threads, the work moves to one.
        """
        self.cache_bytes = cache_bytes
        """For adapters."""
        self.patience = patience
        """Seconds that a request waits for a file."""
        self._lock = threading.Lock()
        self._thread = ThreadPoolExecutor(1, "lorakiln-models") if own_thread else None
        self._kept: dict[str, tuple[object, Any]] = {}
        self._loading: dict[str, threading.Lock] = {}
        self.device_error: DeviceError | None = None
        self.passes = self.sequences = 0
        """The base model's, and the answers that had a part in each of them, summed."""

    def do(self, work: Callable[[], Result]) -> Result:
        try:
            if self._thread:
                return self._thread.submit(work).result()
            with self._lock:
                return work()
        except RuntimeError as error:
            if (failure := self.noted(error)) is error:
                raise
            raise failure from error

    def noted(self, error: Exception) -> Exception:
        """Returns the error, or a DeviceError if it has left this process without its GPU."""
        sticky = as_device_error(error)
        self.device_error = self.device_error or sticky
        return sticky or error

    def kept(self, role: str, identity: object, load: Callable[[], Result]) -> Result:
        """Loads once for all threads, and for all snapshots in which it has the same identity."""
        with self._loading.setdefault(role, threading.Lock()):
            if role not in self._kept or self._kept[role][0] != identity:
                self._kept[role] = identity, load()
            return self._kept[role][1]

    def held(self, role: str) -> Any:
        return self._kept[role][1] if role in self._kept else None
