"""Makes a bake's report for the caller, and its run record for the store."""

import logging
import platform
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from importlib.metadata import PackageNotFoundError, version
from itertools import chain

from lorakiln.corpus.failures import Failures
from lorakiln.objects.base import STORE_MARKER
from lorakiln.pipelines.builder import SnapshotBuilder
from lorakiln.pipelines.stats import BakeStats
from lorakiln.schemas.errors import LorakilnError, brief
from lorakiln.schemas.results import BakeReport, Seconds, Tokens
from lorakiln.schemas.runs import Failure, Run, Stale, stale_failure
from lorakiln.store.store import Store

log = logging.getLogger(__name__)

_PACKAGES = ("lorakiln", "ray", "torch", "transformers", "peft", "faiss-cpu", "faiss-gpu")
_MAX_PROBLEMS = 100
LOW_RECALL = 0.4


class Reporter:
    def __init__(self) -> None:
        self.stats = BakeStats()
        self.failures: Failures | None = None
        self.builder: SnapshotBuilder | None = None
        """The failures and the builder are the latest attempt's, once it has come so far."""
        self._started = time.monotonic()
        self._problems: dict[str, None] = {}

    def problems(self, messages: Iterable[str]) -> None:
        """Logs and keeps each message once, however many attempts meet it."""
        for message in messages:
            if message not in self._problems:
                self._problems[message] = None
                log.warning("%s", message)

    def finish(self, builder: SnapshotBuilder, dry_run: bool) -> BakeReport:
        """Returns the report, and logs advice on what went badly."""
        report = self._report(builder, dry_run)
        if self.stats.without_pairs and builder.context.config.train.data == "pairs":
            log.warning(
                "%d of %d passages got no usable pair and were trained on their text alone; "
                "if that is many, try a larger augment.model",
                *(self.stats.without_pairs, report.passages.trained),
            )
        if self.stats.short_of_pairs:
            log.warning(
                "passages with far fewer pairs than were asked for: %d; the augmenter stopped "
                "early, was cut off, repeated itself or strayed from the text. `lorakiln pairs` "
                "shows what was kept; try a larger augment.model",
                self.stats.short_of_pairs,
            )
        recall = report.probe_recall
        if report.passages.trained and not dry_run and recall is not None and recall < LOW_RECALL:
            log.warning(
                "probe recall is low: adapters answer only %.0f%% of the questions held out of "
                "their training; see with `eval` whether the mode reader does better, or try a "
                "larger augment.model",
                100 * recall,
            )
        if report.passages.failed:
            log.warning(
                "passages in quarantine: %d; `status` has the reasons, and --retry-failed tries "
                "them again",
                report.passages.failed,
            )
        return report

    @contextmanager
    def saving_to(self, store: Store) -> Iterator[None]:
        """Writes the run record however the bake ends. A bake that fails makes no store for it."""
        started = datetime.now(UTC)
        try:
            yield
        except BaseException as error:
            with suppress(LorakilnError):
                if store.files.exists(STORE_MARKER):
                    store.runs.put(self._record(store, started, _failure(error)))
            raise
        try:
            store.runs.put(self._record(store, started, None))
        except LorakilnError as error:
            log.warning("this run leaves no report: %s", error)

    def _report(self, builder: SnapshotBuilder, dry_run: bool = False) -> BakeReport:
        stats, snapshot = self.stats, builder.snapshot
        stale = sum(each.documents for each in self.failures.stale) if self.failures else 0
        return BakeReport(
            snapshot=snapshot.number if snapshot else 0,
            committed=stats.committed,
            documents=builder.plan.layout.counts,
            passages=builder.passage_counts(dry_run),
            tokens=Tokens(stats.tokens["augment"], stats.tokens["train"]),
            seconds=Seconds(
                augment=stats.seconds("augment"),
                train=stats.seconds("train"),
                index=stats.seconds("embed") + stats.seconds("index"),
                total=time.monotonic() - self._started,
            ),
            recall=snapshot.recall if snapshot else None,
            problems=list(self._problems),
            probe_recall=snapshot.probe_recall if snapshot else None,
            plan=replace(builder.forecast, up_to_date=False) if stale else builder.forecast,
            devices=stats.devices(),
            stale=stale,
        )

    def _stale(self, store: Store, has_failed: bool) -> list[Stale]:
        """Returns what is stale after this bake. One that has failed has mended nothing."""
        if self.failures is None:
            return store.runs.stale()
        stale = self.failures.stale
        if has_failed and all(each.file for each in stale):  # or else it has all documents
            earlier = (each for each in store.runs.stale() if each.file)  # "" was all read again
            stale = [*{e.file: e for e in chain(earlier, self.failures.emptied, stale)}.values()]
        if others := stale[_MAX_PROBLEMS:]:
            count = sum(each.documents for each in others)
            stale = [*stale[:_MAX_PROBLEMS], Stale("", count, "more files can't be read")]
        return [replace(each, reason=_encodable(each.reason)) for each in stale]

    def _record(self, store: Store, started: datetime, error: Failure | None) -> Run:
        report = self._report(self.builder) if self.builder else None
        versions = {"python": platform.python_version()}
        for package in _PACKAGES:
            with suppress(PackageNotFoundError):
                versions[package] = version(package)
        return Run(
            started=started,
            finished=datetime.now(UTC),
            error=error or (stale_failure(report.stale) if report and report.stale else None),
            snapshot=report.snapshot if report else None,
            committed=self.stats.committed,
            documents=report.documents if report else None,
            passages=report.passages if report else None,
            stages=self.stats.stages(),
            problems=list(map(_encodable, self._problems))[:_MAX_PROBLEMS],
            versions=versions,
            devices=self.stats.devices(),
            stale=self._stale(store, has_failed=error is not None),
        )


def _failure(error: BaseException) -> Failure:
    if isinstance(error, LorakilnError):
        return Failure(error.kind, _encodable(str(error)))
    if isinstance(error, Exception):
        return Failure("bug", _encodable(f"{type(error).__name__}: {brief(error)}"))
    return Failure("interrupted", "interrupted")


def _encodable(message: str) -> str:
    return message.encode(errors="backslashreplace").decode()
