"""Augments passages through an endpoint, each in a thread, so that none waits on another's fate."""

import math
import time
from collections import deque
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

from lorakiln.augmentation.backends.openai import OpenAIBackend
from lorakiln.schemas.errors import LorakilnError
from lorakiln.schemas.work import Outcome, StageContext, Task
from lorakiln.workers.augment import AugmentGroup, AugmentWorker
from lorakiln.workers.isolation import isolated

GRACE_SECONDS = 5
"""After an error that ends the bake, passages whose replies are on their way get this long."""


class EndpointWorker(AugmentWorker):
    _backend: OpenAIBackend

    def __init__(self, context: StageContext) -> None:
        super().__init__(context)
        self._deadline = context.deadline
        self._has_finished_any = False

    def _run(self, requests: dict[Task, int], augment: AugmentGroup, until: float) -> list[Outcome]:
        backend, waiting = self._backend, deque(requests)
        outcomes: list[Outcome] = []
        running: dict[Future[list[Outcome]], int] = {}
        with ThreadPoolExecutor(max(1, len(requests))) as pool:
            try:
                while True:
                    # A passage that hangs must leave slots for the others.
                    backend.per_call = max(1, backend.at_once // min(2, len(requests) or 1))
                    while waiting and sum(running.values()) < 2 * backend.at_once:
                        if time.time() >= until and len(waiting) < len(requests):
                            break
                        task = waiting.popleft()
                        weight = min(requests[task], backend.per_call)
                        running[pool.submit(isolated, [task], augment)] = weight
                    if not (done := wait(running, self._patience(until), FIRST_COMPLETED).done):
                        return outcomes
                    for future in done:
                        del running[future]
                        outcomes += future.result()
                    self._has_finished_any = True
            except LorakilnError:
                wait(running, GRACE_SECONDS)
                raise
            finally:
                while not all(future.done() for future in running):
                    backend.cancel()
                    wait(running, 0.05)

    def _patience(self, until: float) -> float | None:
        """Returns how long to wait for replies, which leaves time to train what is augmented."""
        end = self._deadline
        if self._has_finished_any:  # the next worker wouldn't know of a Retry-After
            end = min(end, max((until + end) / 2, self._backend.transport.paused_until))
        return None if end == math.inf else max(0, end - time.time())
