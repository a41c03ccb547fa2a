"""Asks the store before each question what was erased, without hanging on it in an outage."""

import logging
import threading
import time
from concurrent.futures import Future

from lorakiln.objects.retry import retrying_for
from lorakiln.schemas.errors import LorakilnError, brief
from lorakiln.schemas.snapshot import erased_hashes
from lorakiln.store.store import Store

log = logging.getLogger(__name__)

WAIT, PAUSE = 2.0, 10.0
"""A question waits so many seconds for the store. If in vain, none asks during the pause."""


class Erasures:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._paused_until = 0.0

    def listed(self) -> frozenset[str]:
        """Returns the hashes of all that is erased, or none while the store doesn't answer."""
        if time.monotonic() < self._paused_until:
            return frozenset()
        found = Future[frozenset[str]]()
        threading.Thread(target=self._read, args=(found,), daemon=True).start()
        try:
            return found.result(WAIT)
        except (LorakilnError, TimeoutError) as error:
            self._paused_until = time.monotonic() + PAUSE
            log.warning("can't tell whether anything was erased: %s", brief(error) or "too slow")
            return frozenset()

    def _read(self, found: Future[frozenset[str]]) -> None:
        try:
            with retrying_for(WAIT):
                found.set_result(erased_hashes(self._store.snapshots.tombstones.read()))
        except Exception as error:
            found.set_exception(error)
