"""Bounds the tokens of a pass, and lowers the bound when a pass runs out of memory."""

import gc
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from lorakiln.models.chat import Sample
from lorakiln.models.device_errors import is_out_of_memory

Result = TypeVar("Result")


@dataclass
class TokenBudget:
    tokens: int
    release: Callable[[], bool] = lambda: False
    """Gives up memory that is held only for speed, and says whether there was any."""
    last_pass: int = 0
    """Counts the tokens of the pass last tried, or is 0 if no smaller pass is possible."""

    def retry_on_oom(self, work: Callable[[], Result]) -> Result:
        """Runs `work`, and halves the budget for good if memory runs out with none to release."""
        while True:
            try:
                return work()
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
                if not self.release():
                    if self.last_pass <= 1:
                        raise
                    self.tokens = self.last_pass // 2
            gc.collect()  # what was released may be held by a cycle

    def passes(self, groups: Iterable[Iterable[Sample]]) -> Iterator[dict[int, list[Sample]]]:
        """Yields the samples of each pass, by their group's index. A long sample goes alone."""
        samples: dict[int, list[Sample]] = {}
        tokens = 0
        for index, group in enumerate(groups):
            for sample in sorted(group, key=lambda sample: sample.tokens):  # so that more is shared
                if samples and tokens + len(sample.tokens) - 1 > self.tokens:
                    yield samples
                    samples, tokens = {}, 0
                tokens += len(sample.tokens) - 1
                self.last_pass = tokens if samples else 0
                samples.setdefault(index, []).append(sample)
        if samples:
            yield samples
