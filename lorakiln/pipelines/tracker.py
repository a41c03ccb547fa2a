"""What the actors of a stage have tried and done. It lives in an actor, and outlives them."""

from collections import Counter


class Tracker:
    def __init__(self) -> None:
        self._attempts: Counter[str] = Counter()
        self._done: dict[str, float] = {}

    def begin(self, what: str) -> int:
        """Which attempt this is. One that wasn't ended has killed its actor."""
        self._attempts[what] += 1
        return self._attempts[what]

    def end(self, what: str) -> None:
        del self._attempts[what]

    def report(self, shard: str, done: float) -> None:
        self._done[shard] = done

    def begun(self) -> set[str]:
        return set(self._done)

    def done(self) -> float | None:
        """None until a worker has loaded its model."""
        return sum(self._done.values()) if self._done else None

    def reset(self) -> None:
        self._attempts.clear()
        self._done.clear()
