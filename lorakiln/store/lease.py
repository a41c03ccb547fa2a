"""Lets one writer at a time work on a store, by a lease that ends soon after its holder does.

The lease is the highest-numbered file in `lease/`. Taking, renewing and releasing it each create
the next number, so put-if-absent settles every race. A waiter times a silent holder by its own
clock. Commits don't depend on the lease, since the snapshots' own numbers order them.
"""

import logging
import os
import socket
import threading
import time
import uuid
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Self

import psutil
from pydantic import BaseModel

from lorakiln.objects.retry import retrying_for, retrying_only_if
from lorakiln.schemas.errors import LorakilnError, StoreError, UnavailableError
from lorakiln.store.store import Store

log = logging.getLogger(__name__)

SECONDS = 30.0
"""A lease expires unless it is renewed within this time. Its holder renews six times as often."""
STALE_SECONDS = 900
"""A record this old has expired on any clock, since S3 refuses a client with more skew."""
_SLOW_RENEWALS = 3


class _Record(BaseModel):
    token: str = ""
    operation: str = "writer"
    host: str = "an unknown host"
    machine: str | None = None
    pid: int = 0
    written: float = 0
    released: bool = False

    @property
    def is_free(self) -> bool:
        if self.released or time.time() - self.written > STALE_SECONDS:
            return True
        try:
            here = self.machine is not None and self.machine == _machine()
            return here and psutil.Process(self.pid).status() == psutil.STATUS_ZOMBIE
        except psutil.Error as error:
            return isinstance(error, psutil.NoSuchProcess)


class Lease:
    """Holds a store's write lease. As a context manager, it releases the lease on exit."""

    def __init__(self, store: Store, operation: str) -> None:
        self._store = store
        self._files = store.files
        self.token = uuid.uuid4().hex
        self._record = _Record(
            token=self.token,
            operation=operation,
            host=socket.gethostname(),
            machine=_machine(),
            pid=os.getpid(),
        )
        self._number = 0
        self._renewed = (0.0, 0.0)
        self._lock = threading.Lock()
        self._stop = threading.Event()
        self._renewer: threading.Thread | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._renewer:
            self._stop.set()
            self._renewer.join()
            self._record.released = True
            with suppress(LorakilnError), retrying_for(SECONDS / 6):  # it will expire
                self._claim()

    def await_turn(self) -> None:
        """Acquires the lease only if it wasn't released, so that an idle writer writes nothing."""
        self._number, holder = self._current()
        if not holder.released:
            self.acquire()

    def acquire(self) -> bool:
        """Takes the lease, and returns whether nobody else has held it since `await_turn`."""
        if self._renewer:
            self.require()
            return True
        self._store.mark()
        expected = self._number
        self._wait()
        while not self._claim():
            expected = -1
            self._wait()
        self._renewer = threading.Thread(target=self._keep_renewing, daemon=True)
        undisturbed = self._number == expected + 1
        self._renewer.start()
        with self._lock:
            if self._files.create(_name(self._number), self._record.model_dump_json().encode()):
                self._renew_if_old()  # during an outage, another writer may have tidied it away
                raise StoreError(
                    f"{self._store.uri} ignores conditional writes (If-None-Match), so two writers "
                    "could overwrite each other; use a server that honours them"
                )
        return undisturbed

    def require(self) -> None:
        """Raises unless the lease is ours for at least half of its time, renewing it if needed."""
        with self._lock:
            self._renew_if_old()

    def delete(self, name: str) -> None:
        """Deletes a file, and requires the lease before each attempt."""

        def is_ours() -> bool:
            self.require()
            return True

        self.require()
        with retrying_only_if(is_ours):
            self._files.delete(name)

    def _renew_if_old(self) -> None:
        """Renews again after a renewal that was retried for so long that it is old itself."""
        for renewals in count():
            # The monotonic clock stands still while a machine sleeps.
            age = max(now - then for now, then in zip(_clocks(), self._renewed, strict=True))
            if age <= SECONDS / 2:
                return
            if renewals == _SLOW_RENEWALS:
                raise UnavailableError(
                    f"{self._store.uri} is too slow to keep the lease; try later"
                )
            if not self._claim():
                raise UnavailableError(
                    f"another writer took over {self._store.uri} while this one was stalled; "
                    "finished work is kept"
                )

    def _wait(self) -> None:
        first, holder = self._current()
        self._number, end = first, time.monotonic() + SECONDS
        who = f"{holder.operation} (process {holder.pid} on {holder.host})"
        if not holder.is_free:
            log.warning("waiting up to %.0f s for another %s", SECONDS, who)
        while not holder.is_free and time.monotonic() < end:
            time.sleep(SECONDS / 60)
            self._number, holder = self._current()
        if not holder.is_free and self._number != first:
            raise UnavailableError(f"another {who} is writing to {self._store.uri}; try later")

    def _keep_renewing(self) -> None:
        while not self._stop.wait(SECONDS / 6):
            retrying = retrying_only_if(lambda: not self._stop.is_set())
            with self._lock, suppress(LorakilnError), retrying:
                if not self._claim():
                    return

    def _claim(self) -> bool:
        """Creates the next numbered record, and returns False if another writer got there first."""
        while True:
            began = _clocks()
            self._record.written = time.time()
            name = _name(self._number + 1)
            if self._files.create(name, self._record.model_dump_json().encode()):
                break
            if self._read(self._number + 1).token != self._record.token:
                return False
            self._number += 1  # an earlier try of ours landed, at a time that we don't know
        numbers = self._files.numbers("lease")
        if max(numbers, default=0) != self._number + 1:  # that number was used, and deleted
            return False
        self._number, self._renewed = self._number + 1, began
        with suppress(LorakilnError), retrying_for(0):  # renewals must not wait
            for old in numbers[:-2]:  # with two left, a listing during a renewal still sees one
                self._files.delete(_name(old))
        return True

    def _current(self) -> tuple[int, _Record]:
        number = self._files.highest("lease")
        return number, self._read(number) if number else _Record(released=True)

    def _read(self, number: int) -> _Record:
        try:
            return _Record.model_validate_json(self._files.read_if_there(_name(number)) or b"")
        except ValueError:  # deleted meanwhile, or damaged: somebody may hold it
            return _Record(written=time.time())


def is_leased_to(store: Store, token: str) -> bool:
    """Says whether the token is in the lease. It lists twice, since a renewal deletes old files."""
    names = (_name(number) for _ in range(2) for number in store.files.numbers("lease")[::-1])
    return any(token.encode() in (store.files.read_if_there(name) or b"") for name in names)


def _name(number: int) -> str:
    return f"lease/{number:08}.json"


def _clocks() -> tuple[float, float]:
    return time.monotonic(), time.time()


def _machine() -> str | None:
    """Returns an id that two processes share only if they can see each other's pids."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{socket.gethostname()}/{boot}/{Path('/proc/self/ns/pid').stat().st_ino}"
    except OSError:
        return None
