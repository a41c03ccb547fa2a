"""What the actors of a run have tried and done. It lives beside the driver, and outlives them."""

from collections import Counter
from dataclasses import dataclass, field

from lorakiln.pipelines.executor import StageResult
from lorakiln.schemas.errors import LorakilnError
from lorakiln.schemas.results import Device


@dataclass
class TrackerUpdate:
    results: list[StageResult] = field(default_factory=list)
    done: float | None = None
    """Tasks of all stages, and fractions of them. None until a worker has loaded its model."""
    activities: list[str] = field(default_factory=list)
    """What the running jobs are doing, where that is more than their tasks."""
    busy_nodes: set[str] = field(default_factory=set)
    devices: list[tuple[str, Device]] = field(default_factory=list)
    """The stage and the device of each worker that has loaded its model."""
    warnings: list[str] = field(default_factory=list)
    out_of_time: bool = False
    error: LorakilnError | None = None


class Tracker:
    """Tracks jobs and their attempts. A job is one stage's work on one shard."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._attempts: Counter[str] = Counter()
        self._done: dict[str, float] = {}
        self._running: dict[str, str] = {}
        self._activities: dict[str, str] = {}
        self._finished: dict[str, list[str]] = {}
        self._update = TrackerUpdate()

    def begin(self, what: str) -> int:
        """Counts an attempt and returns its number. One that isn't ended has killed its actor."""
        self._attempts[what] += 1
        return self._attempts[what]

    def end(self, what: str) -> None:
        del self._attempts[what]

    def loaded(self, stage: str, device: Device) -> None:
        self._update.devices.append((stage, device))

    def device_failed(self, job: str, attempts: list[str], message: str) -> int:
        """Takes back the actor's attempts. Returns how often this has happened to the job."""
        self._attempts -= Counter(attempts)
        self._update.warnings.append(message)
        return self.begin(f"device errors in {job}")

    def take(self, job: str, node: str) -> list[str] | None:
        """Marks a job as running, or returns its keys if Ray repeats a finished one."""
        if job not in self._finished:
            self._running[job] = node
        return self._finished.get(job)

    def report(self, job: str, done: float) -> None:
        self._done[job] = done

    def doing(self, job: str, activity: str) -> None:
        self._activities[job] = activity

    def finish(self, job: str, result: StageResult | None, passed_on: list[str]) -> None:
        """Records a job's end. It has no result if the time budget was spent."""
        self._running.pop(job, None)
        self._activities.pop(job, None)
        self._finished[job] = passed_on
        self._update.results += filter(None, [result])
        self._update.out_of_time |= result is None

    def fail(self, error: LorakilnError) -> None:
        self._update.error = self._update.error or error

    def update(self) -> TrackerUpdate:
        """Returns what has happened since the last call."""
        update, self._update = self._update, TrackerUpdate(out_of_time=self._update.out_of_time)
        update.done = sum(self._done.values()) if self._done else None
        update.activities = [*dict.fromkeys(filter(None, self._activities.values()))]
        update.busy_nodes = set(self._running.values())
        return update
