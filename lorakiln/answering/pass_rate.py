"""Tracks how often `auto` keeps an adapter's answer, so that it can stop paying for the tries."""

from itertools import count

BREAK_EVEN = 0.2
"""A try costs about this share of a reading, which a kept answer saves."""
MEMORY = 20
"""The rate is a moving average over about so many tries."""
RECHECK_EVERY = 8
"""Below the break-even, one question in so many is still tried, so that the rate can recover."""


class PassRate:
    def __init__(self) -> None:
        self._rate = 0.5
        self._skipped = count(1)

    def is_worth_a_try(self) -> bool:
        return self._rate >= BREAK_EVEN or next(self._skipped) % RECHECK_EVERY == 0

    def record(self, has_passed: bool) -> None:
        self._rate += (float(has_passed) - self._rate) / MEMORY
