"""Counts what a bake does, through all its attempts to commit, and makes its report."""

import logging
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import astuple

from lorakiln.pipelines.draft import Draft
from lorakiln.pipelines.forecast import thousands
from lorakiln.pipelines.stages import StageResult
from lorakiln.schemas.results import BakeReport, Device, Forecast, PassageCounts, Seconds, Tokens
from lorakiln.schemas.runs import StageFigures
from lorakiln.schemas.snapshot import Pace

log = logging.getLogger(__name__)


class Tally:
    forecast: Forecast
    _draft: Draft

    def __init__(self) -> None:
        self._started = time.monotonic()
        self._tokens: Counter[str] = Counter()
        self._spans: dict[str, list[tuple[float, float]]] = defaultdict(list)
        self._done: dict[str, set[str]] = defaultdict(set)
        self._nodes: dict[str, set[str]] = defaultdict(set)
        self._devices: dict[str, dict[Device, None]] = defaultdict(dict)
        self._failures: Counter[str] = Counter()
        self._problems: dict[str, None] = {}
        self.has_plan = False
        self._bare = 0
        self._committed = False
        self._published_seconds = 0.0

    def begin(self, draft: Draft, forecast: Forecast) -> None:
        self._draft, self.forecast, self.has_plan = draft, forecast, True

    @property
    def messages(self) -> list[str]:
        return list(self._problems)

    def problems(self, messages: Iterable[str]) -> None:
        for message in messages:
            if message not in self._problems:
                self._problems[message] = None
                log.warning("%s", message)

    def add(self, result: StageResult) -> None:
        self._spans[result.stage].append((result.started, result.finished))
        self._nodes[result.stage].add(result.node)
        self._devices[result.stage][result.device] = None
        self._failures[result.stage] += sum(bool(outcome.error) for outcome in result.outcomes)
        for outcome in (outcome for outcome in result.outcomes if not outcome.error):
            self._tokens[result.stage] += outcome.tokens
            self._done[result.stage].add(outcome.key)
            self._bare += bool(outcome.fit and not outcome.fit.pairs)

    def pace(self) -> Pace:
        earlier = self._draft.snapshot.pace if self._draft.snapshot else Pace()

        def measured(stage: str) -> float | None:
            size = thousands(self._draft.plan, self._done[stage]) if self._done[stage] else 0
            return self._seconds(stage) / size if size else None

        return Pace(measured("augment") or earlier.augment, measured("train") or earlier.train)

    def publish(self) -> None:
        seconds = self._seconds("augment") + self._seconds("train")
        if self._draft.publish(seconds - self._published_seconds, self.pace()):
            self._committed, self._published_seconds = True, seconds

    def report(self, foreseen: bool = False) -> BakeReport:
        """Passages with the same text share an adapter: one trains it, and the others reuse it."""
        plan, snapshot = self._draft.plan, self._draft.snapshot
        keys = set(plan.train) if foreseen else self._done["train"]
        rest = plan.layout.elsewhere
        unbaked = rest.passages - rest.baked - rest.failed
        states = Counter({"baked": rest.baked, "failed": rest.failed, "unbaked": unbaked})
        trained = set()
        for row in self._draft.rows():
            if row.text_key in keys and self._draft.bakes(row):
                trained.add(row.text_key)
                states["baked"] += 1
            else:
                states[row.state] += 1
        return BakeReport(
            snapshot=snapshot.number if snapshot else 0,
            committed=self._committed,
            documents=plan.layout.counts,
            passages=PassageCounts(
                total=states.total(),
                trained=len(trained),
                reused=states["baked"] - len(trained),
                unbaked=states["unbaked"],
                failed=states["failed"],
            ),
            tokens=Tokens(self._tokens["augment"], self._tokens["train"]),
            seconds=Seconds(
                augment=self._seconds("augment"),
                train=self._seconds("train"),
                index=self._seconds("embed") + self._seconds("index"),
                total=time.monotonic() - self._started,
            ),
            recall=snapshot.recall if snapshot else None,
            problems=self.messages,
            probe_recall=snapshot.probe_recall if snapshot else None,
            plan=self.forecast,
            devices={stage: _as_one(devices) for stage, devices in self._devices.items()},
        )

    def stages(self) -> dict[str, StageFigures]:
        return {
            stage: StageFigures(
                len(self._done[stage]),
                self._failures[stage],
                self._tokens[stage],
                self._seconds(stage),
                len(nodes),
            )
            for stage, nodes in self._nodes.items()
        }

    def advised(self, report: BakeReport) -> BakeReport:
        trained, failed = report.passages.trained, report.passages.failed
        if self._bare:
            log.warning(
                "%d of %d passages got no usable pair and were trained on their text alone; "
                "if that is many, try a larger augment.model",
                *(self._bare, trained),
            )
        if failed:
            log.warning(
                "passages in quarantine: %d; `status` has the reasons, and --retry-failed tries "
                "them again",
                failed,
            )
        return report

    def _seconds(self, stage: str) -> float:
        """The time in which any of its actors was at work."""
        seconds = reached = 0.0
        for started, finished in sorted(self._spans[stage]):
            seconds += max(0, finished - max(started, reached))
            reached = max(reached, finished)
        return seconds


def _as_one(devices: Iterable[Device]) -> Device:
    columns = zip(*map(astuple, devices), strict=True)
    device, *rest = (", ".join(sorted({each for each in values if each})) for values in columns)
    return Device(device, *(value or None for value in rest))
