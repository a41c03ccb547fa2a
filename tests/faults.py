"""Stands between a store and its real folder or bucket, and fails one chosen operation."""

import threading
import time
from contextlib import contextmanager
from types import SimpleNamespace

from lorakiln import UnavailableError
from lorakiln.objects.locate import locate
from lorakiln.store import lease, store

WRITES = ("create", "delete")


def suspend_for(patch, seconds):
    """Moves the lease's wall clock on, but not its monotonic one, as a suspended machine does."""
    clock = SimpleNamespace(**vars(time) | {"time": lambda: time.time() + seconds})
    patch.setattr(lease, "time", clock)


class Killed(BaseException):
    """Acts as kill -9: nothing that the process tries afterwards reaches the store."""


class Faults:
    """`kill` and `error` strike before the operation, `lost reply` after it has taken effect."""

    def __init__(self, patch):
        self.operations = []
        self.before = lambda verb, name: None
        self._plan = None
        self._dead = False
        self._lock = threading.Lock()
        self._objects = {}
        patch.setattr(store, "locate", self._locate)
        patch.setattr(lease, "SECONDS", 3600)  # no renewal comes between the counted operations
        patch.setattr(lease, "STALE_SECONDS", -1)  # this process outlives its own "kill"

    @contextmanager
    def striking(self, kind=None, at=None, among=None):
        """Counts only the verbs `among`, and lists them in `operations`."""
        self.operations, self._plan = [], (kind, at, among)
        try:
            yield
        finally:
            self._plan, self._dead = None, False

    def run(self, verb, name, operation):
        self.before(verb, name)
        with self._lock:
            kind, at, among = self._plan or (None, None, ())
            counted = among is None or verb in among
            struck = counted and len(self.operations) == at
            if counted:
                self.operations.append((verb, name))
            self._dead |= struck and kind == "kill"
        if self._dead:
            raise Killed
        if struck and kind == "error":
            raise UnavailableError("injected")
        result = operation()
        if struck:
            raise UnavailableError("injected")
        return result

    def _locate(self, location, role):
        if str(location) not in self._objects:
            self._objects[str(location)] = _Objects(locate(location, role), self)
        return self._objects[str(location)]


class _Objects:
    def __init__(self, real, faults):
        self.uri, self._real, self._faults = real.uri, real, faults

    def entries(self, folder=""):
        return iter(self._faults.run("entries", folder, lambda: list(self._real.entries(folder))))

    def __getattr__(self, verb):
        def call(*arguments):
            name = arguments[0] if arguments else ""
            return self._faults.run(verb, name, lambda: getattr(self._real, verb)(*arguments))

        return call
