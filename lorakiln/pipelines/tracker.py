"""What the actors of a run have tried and done. It lives beside the driver, and outlives them."""

from collections import Counter
from dataclasses import dataclass, field

from lorakiln.pipelines.stages import StageResult
from lorakiln.schemas.errors import LorakilnError
from lorakiln.schemas.results import Device


@dataclass
class News:
    results: list[StageResult] = field(default_factory=list)
    done: float | None = None
    """Tasks of all stages, and fractions of them. None until a worker has loaded its model."""
    busy_nodes: set[str] = field(default_factory=set)
    devices: list[tuple[str, Device]] = field(default_factory=list)
    """The stage and the device of each worker that has loaded its model."""
    warnings: list[str] = field(default_factory=list)
    turn_is_over: bool = False
    error: LorakilnError | None = None


class Tracker:
    """A job is one stage's work on one shard."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._attempts: Counter[str] = Counter()
        self._done: dict[str, float] = {}
        self._running: dict[str, str] = {}
        self._finished: dict[str, list[str]] = {}
        self._news = News()

    def begin(self, what: str) -> int:
        """Which attempt this is. One that wasn't ended has killed its actor."""
        self._attempts[what] += 1
        return self._attempts[what]

    def end(self, what: str) -> None:
        del self._attempts[what]

    def loaded(self, stage: str, device: Device) -> None:
        self._news.devices.append((stage, device))

    def device_failed(self, job: str, attempts: list[str], message: str) -> int:
        """Takes back the actor's attempts. Returns how often this has happened to the job."""
        self._attempts -= Counter(attempts)
        self._news.warnings.append(message)
        return self.begin(f"device errors in {job}")

    def take(self, job: str, node: str) -> list[str] | None:
        """What came of it, if Ray only repeats the job because a lost node had its output."""
        if job not in self._finished:
            self._running[job] = node
        return self._finished.get(job)

    def report(self, job: str, done: float) -> None:
        self._done[job] = done

    def finish(self, job: str, result: StageResult | None, passed_on: list[str]) -> None:
        """Without a result, the turn was over."""
        self._running.pop(job, None)
        self._finished[job] = passed_on
        self._news.results += filter(None, [result])
        self._news.turn_is_over |= result is None

    def fail(self, error: LorakilnError) -> None:
        self._news.error = self._news.error or error

    def news(self) -> News:
        """Each result is told once."""
        news, self._news = self._news, News(turn_is_over=self._news.turn_is_over)
        news.done = sum(self._done.values()) if self._done else None
        news.busy_nodes = set(self._running.values())
        return news
