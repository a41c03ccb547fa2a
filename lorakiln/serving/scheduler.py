"""Continuous batching: whatever any thread has asked for shares the model's next pass."""

import threading
from collections import deque
from collections.abc import Callable, Sequence

from lorakiln.models.paging import Pool
from lorakiln.serving.generator import Generator
from lorakiln.serving.runs import Prompt, Run
from lorakiln.serving.workbench import Workbench

MOST_ROWS = 32
MOST_SLOTS = 16_384
"""Tokens with keys and values in memory. A run that needs more goes alone."""
PASS_TOKENS = 512
"""Of prompts. A longer one takes several passes, between which other answers go on."""


class Scheduler:
    """It has no thread of its own. One of those that wait takes the next step for all."""

    def __init__(self, generator: Generator, bench: Workbench) -> None:
        self._generator = generator
        self._bench = bench
        self._stepped = threading.Condition()
        self._stepping = False
        self._waiting: deque[Run] = deque()
        self._going: list[Run] = []

    def complete(
        self, prompts: Sequence[Prompt], watch: Callable[[list[Run]], None] = lambda runs: None
    ) -> list[Run]:
        """Calls `watch` between passes. If that raises, the runs get no further pass."""
        runs = [Run(prompt, self._generator.chat) for prompt in prompts]
        try:
            watch(runs)
            with self._stepped:
                self._waiting += runs
            while self._await_step(runs):
                watch(runs)
        finally:
            for run in runs:
                run.abandoned = True
        if error := next((run.error for run in runs if run.error), None):
            raise error
        return runs

    def _await_step(self, runs: list[Run]) -> bool:
        with self._stepped:
            if all(run.done for run in runs):
                return False
            if self._stepping:
                return self._stepped.wait()
            self._stepping = True
        try:
            self._bench.do(self._step)
        finally:
            with self._stepped:
                self._stepping = False
                self._stepped.notify_all()
        return True

    def _step(self) -> None:
        self._make_room()
        self._admit()
        counts, left = {}, PASS_TOKENS
        for run in self._going:
            if (unread := len(run.tokens) - run.read) == 1:
                counts[run] = 1
            elif left > 0:
                counts[run] = min(unread, max(1, left // len(run.going)))
                left -= counts[run] * len(run.going)
        if not counts:
            return
        self._bench.passes += 1
        self._bench.sequences += len(counts)
        try:
            self._generator.step(counts)
        except Exception as error:  # perhaps for lack of memory, so the pool goes too
            failure = self._bench.noted(error)
            for run in (run for run in self._going if not run.done):
                run.error, run.ended = failure, True
            self._going, self._generator.pool = [], Pool()
        self._make_room()
        if not (self._going or self._waiting):
            self._generator.unload()

    def _admit(self) -> None:
        """Some slots are left for answers to grow into."""
        with self._stepped:
            while self._waiting:
                batch = [*self._going, run := self._waiting[0]]
                rows, slots = sum(len(r.going) for r in batch), sum(r.room for r in batch)
                if not run.done and self._going and (rows > MOST_ROWS or slots > 0.8 * MOST_SLOTS):
                    return
                self._waiting.popleft()
                if not run.done:
                    self._going = batch

    def _make_room(self) -> None:
        """If answers outgrow the slots, the newest waits, and then reads all its tokens again."""
        # Looked at once, since an owner may leave at any time.
        done = {run for run in self._going if run.done}
        for run in self._going:
            self._generator.release(run, () if run in done else run.going)
        self._going = [run for run in self._going if run not in done]
        while len(self._going) > 1 and sum(run.room for run in self._going) > MOST_SLOTS:
            self._generator.release(run := self._going.pop())
            run.read = 0
            with self._stepped:
                self._waiting.appendleft(run)
