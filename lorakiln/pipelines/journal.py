"""Leaves a bake's report in the store, however the bake ends."""

import logging
import platform
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from importlib.metadata import PackageNotFoundError, version

from lorakiln.objects.base import STORE_MARKER
from lorakiln.pipelines.tally import Tally
from lorakiln.schemas.errors import LorakilnError, brief
from lorakiln.schemas.runs import Failure, Run
from lorakiln.store.store import Store

log = logging.getLogger(__name__)

_PACKAGES = ("lorakiln", "ray", "torch", "transformers", "peft", "faiss-cpu", "faiss-gpu")
_PROBLEMS = 100


@contextmanager
def journalled(store: Store, tally: Tally) -> Iterator[None]:
    """A report that can't be written fails nothing, and a mistake makes no store for its own."""
    started = datetime.now(UTC)
    try:
        yield
    except BaseException as error:
        with suppress(LorakilnError):
            if store.files.exists(STORE_MARKER):
                store.runs.put(_run(tally, started, _failure(error)))
        raise
    try:
        store.runs.put(_run(tally, started, None))
    except LorakilnError as error:
        log.warning("this run leaves no report: %s", error)


def _failure(error: BaseException) -> Failure:
    if isinstance(error, LorakilnError):
        return Failure(error.kind, _encodable(str(error)))
    if isinstance(error, Exception):
        return Failure("bug", _encodable(f"{type(error).__name__}: {brief(error)}"))
    return Failure("interrupted", "interrupted")


def _run(tally: Tally, started: datetime, error: Failure | None) -> Run:
    report = tally.report() if tally.has_plan else None
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
    return Run(
        started=started,
        finished=datetime.now(UTC),
        error=error,
        snapshot=report.snapshot if report else None,
        committed=bool(report and report.committed),
        documents=report.documents if report else None,
        passages=report.passages if report else None,
        stages=tally.stages(),
        problems=list(map(_encodable, tally.messages[:_PROBLEMS])),
        versions=versions,
        devices=report.devices if report else {},
    )


def _encodable(message: str) -> str:
    return message.encode(errors="backslashreplace").decode()
