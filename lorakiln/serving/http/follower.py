"""Keeps a server on the store's latest snapshot, and on its last good one if that fails."""

import logging
import math
import threading
import time

from lorakiln.schemas.errors import brief
from lorakiln.serving.desk import Desk
from lorakiln.serving.filtering import Filter
from lorakiln.serving.http import limits
from lorakiln.serving.jobs import Job
from lorakiln.serving.reader import Reader

log = logging.getLogger(__name__)

_PATIENCE = 4
"""After a failure it waits so many times as long."""


class Follower:
    def __init__(self, reader: Reader, seconds: float) -> None:
        self.desk = Desk(reader, _warm)
        self._problem: str | None = None
        self._asked = math.inf
        self._seconds = seconds
        self._ended = threading.Event()

    @property
    def is_well(self) -> bool:
        """Whether its last look at the store worked, and the next doesn't hang."""
        return not self._problem and time.monotonic() < self._asked + limits.STORE_SECONDS

    def __enter__(self) -> None:
        threading.Thread(target=self._follow, name="lorakiln-follower", daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self._ended.set()

    def _follow(self) -> None:
        while not self._ended.wait(self._seconds * (_PATIENCE if self._problem else 1)):
            reader, problem = self.desk.reader, None
            try:
                if not self._is_latest(reader) and self.desk.refresh():
                    log.info("serving snapshot %d", self.desk.reader.snapshot.number)
            except Exception as error:  # nothing may end the following
                problem = brief(error)
            if problem and problem != self._problem:
                log.warning("staying with snapshot %d: %s", reader.snapshot.number, problem)
            self._problem = problem

    def _is_latest(self, reader: Reader) -> bool:
        self._asked = time.monotonic()
        try:
            return reader.store.snapshots.is_latest(reader.snapshot)
        finally:
            self._asked = math.inf


def _warm(reader: Reader) -> None:
    """Loads the indexes and the models, so that no request waits for them."""
    reader.retriever.find("Ready?", 1, Filter(("*",)), judged=True)
    reader.answerer.answer([Job("Ready?")], 1)
