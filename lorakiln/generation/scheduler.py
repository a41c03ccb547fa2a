"""Continuous batching: whatever any thread has asked for shares the model's next pass."""

import threading
from collections import abc, deque

from lorakiln.generation.model_runner import ModelRunner
from lorakiln.generation.sequence import Prompt, Sequence
from lorakiln.models.compute import ComputeThread
from lorakiln.models.ops.kv_cache import KVCache

MAX_NUM_SEQS = 32
MAX_KV_TOKENS = 16_384
"""The KV cache's size. A sequence that needs more runs alone."""
MAX_PREFILL_TOKENS = 512
"""A longer prompt is prefilled in chunks, beside the other sequences' decoding."""


class Scheduler:
    """Batches sequences. It has no thread: one of the waiting callers runs each step for all."""

    def __init__(self, runner: ModelRunner, compute: ComputeThread) -> None:
        self._runner = runner
        self._compute = compute
        self._stepped = threading.Condition()
        self._stepping = False
        self._waiting: deque[Sequence] = deque()
        self._running: list[Sequence] = []

    def complete(
        self,
        prompts: abc.Sequence[Prompt],
        on_step: abc.Callable[[list[Sequence]], None] = lambda sequences: None,
    ) -> list[Sequence]:
        """Generates to the end. If `on_step`, called between passes, raises, they are aborted."""
        sequences = [Sequence(prompt, self._runner.chat) for prompt in prompts]
        try:
            on_step(sequences)
            with self._stepped:
                self._waiting += sequences
            while self._await_step(sequences):
                on_step(sequences)
        finally:
            for seq in sequences:
                seq.aborted = True
        if error := next((seq.error for seq in sequences if seq.error), None):
            raise self._compute.record_error(error)
        return sequences

    def _await_step(self, sequences: list[Sequence]) -> bool:
        with self._stepped:
            if all(seq.done for seq in sequences):
                return False
            if self._stepping:
                return self._stepped.wait()
            self._stepping = True
        try:
            self._compute.run(self._step)
        finally:
            with self._stepped:
                self._stepping = False
                self._stepped.notify_all()
        return True

    def _step(self) -> None:
        self._retire_and_preempt()
        self._admit()
        counts, left = {}, MAX_PREFILL_TOKENS
        # The shortest go first, so that no question waits for all of a long prompt.
        for seq in sorted(self._running, key=lambda seq: len(seq.tokens) - seq.num_computed_tokens):
            if (uncomputed := len(seq.tokens) - seq.num_computed_tokens) == 1:
                counts[seq] = 1
            elif left > 0:
                counts[seq] = min(uncomputed, max(1, left // len(seq.live_rows)))
                left -= counts[seq] * len(seq.live_rows)
        if not counts:
            return
        self._compute.passes += 1
        self._compute.sequences += len(counts)
        self._forward(counts)
        self._retire_and_preempt()
        if not self._running and any(seq.error for seq in counts):
            self._runner.kv_cache = KVCache()  # the cause may be a lack of memory
        if not (self._running or self._waiting):
            self._runner.unload()

    def _forward(self, counts: dict[Sequence, int]) -> None:
        """Runs one pass. If it raises, each sequence runs alone, so that only its cause fails."""
        try:
            return self._runner.step(counts)
        except Exception as error:
            self._compute.record_error(error)
            if len(counts) == 1 or self._compute.device_error:
                for seq in counts:
                    seq.error, seq.ended = error, True
                return None
        for seq, count in counts.items():  # outside the handler, whose traceback holds tensors
            self._forward({seq: count})

    def _admit(self) -> None:
        """Starts waiting sequences, and leaves a fifth of the KV cache for them to grow into."""
        with self._stepped:
            while self._waiting:
                batch = [*self._running, seq := self._waiting[0]]
                rows = sum(len(each.live_rows) for each in batch)
                is_full = rows > MAX_NUM_SEQS or _kv_tokens(batch) > 0.8 * MAX_KV_TOKENS
                if is_full and self._running and not seq.done:
                    return
                self._waiting.popleft()
                if not seq.done:
                    self._running = batch

    def _retire_and_preempt(self) -> None:
        """Frees finished sequences. If the KV cache is full, the newest waits to be recomputed."""
        # Looked at once, since a caller may abort at any time.
        done = {seq for seq in self._running if seq.done}
        for seq in self._running:
            self._runner.release(seq, () if seq in done else seq.live_rows)
        self._running = [seq for seq in self._running if seq not in done]
        while len(self._running) > 1 and _kv_tokens(self._running) > MAX_KV_TOKENS:
            self._runner.release(seq := self._running.pop())
            seq.num_computed_tokens = 0
            with self._stepped:
                self._waiting.appendleft(seq)


def _kv_tokens(batch: list[Sequence]) -> int:
    return sum(len(seq.live_rows) * len(seq.tokens) for seq in batch)
