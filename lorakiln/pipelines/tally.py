"""Counts what a bake does, through all its attempts to commit, and makes its report."""

import logging
import time
from collections import Counter
from collections.abc import Iterable

from lorakiln.pipelines.plan import Plan
from lorakiln.pipelines.stages import StageResult
from lorakiln.schemas.records import ManifestRow
from lorakiln.schemas.results import BakeReport, PassageCounts, Seconds, Tokens
from lorakiln.schemas.snapshot import Snapshot

log = logging.getLogger(__name__)


class Tally:
    def __init__(self) -> None:
        self._started = time.monotonic()
        self._tokens = Tokens()
        self._seconds = Seconds()
        self._trained: set[str] = set()
        self._problems: dict[str, None] = {}

    @property
    def baking_seconds(self) -> float:
        return self._seconds.augment + self._seconds.train

    def problems(self, messages: Iterable[str]) -> None:
        for message in messages:
            if message not in self._problems:
                self._problems[message] = None
                log.warning("%s", message)

    def augmented(self, result: StageResult) -> None:
        self._tokens.generated += sum(outcome.tokens for outcome in result.outcomes)
        self._seconds.augment += result.seconds

    def trained(self, result: StageResult) -> None:
        self._tokens.trained += sum(outcome.tokens for outcome in result.outcomes)
        self._seconds.train += result.seconds
        self._trained |= {outcome.key for outcome in result.outcomes if outcome.file}
        if bare := sum(outcome.fit.pairs == 0 for outcome in result.outcomes if outcome.fit):
            log.warning(
                "%d of %d passages got no usable pair and were trained on their text alone; "
                "if that is many, try a larger augment.model",
                bare,
                len(result.outcomes),
            )

    def would_train(self, keys: Iterable[str]) -> None:
        self._trained |= set(keys)

    def indexed(self, result: StageResult) -> None:
        self._seconds.index += result.seconds

    def report(
        self, plan: Plan, rows: Iterable[ManifestRow], snapshot: Snapshot | None, committed: bool
    ) -> BakeReport:
        """Passages with the same text share an adapter: one trains it, and the others reuse it."""
        states: Counter[str] = Counter()
        trained = set()
        for row in rows:
            if row.text_key in self._trained:
                trained.add(row.text_key)
            states["baked" if row.text_key in trained else row.state] += 1
        passages = PassageCounts(
            total=states.total(),
            trained=len(trained),
            reused=states["baked"] - len(trained),
            unbaked=states["unbaked"],
            failed=states["failed"],
        )
        self._seconds.total = time.monotonic() - self._started
        return BakeReport(
            snapshot=snapshot.number if snapshot else 0,
            committed=committed,
            documents=plan.documents,
            passages=passages,
            tokens=self._tokens,
            seconds=self._seconds,
            recall=snapshot.recall if snapshot else None,
            problems=list(self._problems),
            probe_recall=snapshot.probe_recall if snapshot else None,
        )
