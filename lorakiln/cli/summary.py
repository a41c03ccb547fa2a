"""A bake's report, for people."""

import textwrap
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from lorakiln.progress import clock
from lorakiln.schemas.escaping import escaped_line
from lorakiln.schemas.results import BakeReport, Forecast

LISTED_DOCUMENTS = 20


def bake_summary(report: BakeReport, dry_run: bool) -> str:
    passages = asdict(report.passages)
    del passages["total"]
    if dry_run:
        headline = "Dry run: nothing was written."
        passages = {"to train": passages.pop("trained"), **passages}
    elif report.committed:
        headline = f"Committed snapshot {report.snapshot} in {report.seconds.total:,.0f} s."
    elif report.documents.failed:
        headline = f"Snapshot {report.snapshot} stays as it is, and some documents can't be read."
    elif report.plan.up_to_date:
        headline = f"Nothing changed: snapshot {report.snapshot} is up to date."
    else:
        headline = f"Snapshot {report.snapshot} is whole, and needed no new commit."
    lines = [("documents", _counted(asdict(report.documents))), ("passages", _counted(passages))]
    if report.stale:
        lines.append(("stale", f"{report.stale:,} of the failed are served as they were"))
    lines += _reasons(report.plan) if dry_run else _work(report)
    return "\n".join([headline, *(f"  {name:<10} {escaped_line(text)}" for name, text in lines)])


def _reasons(plan: Forecast) -> Iterator[tuple[str, str]]:
    if not plan.seconds:
        yield "time", "none: the store is up to date" if plan.up_to_date else "none"
        return
    basis = "at the pace of this store's last bake"
    if not plan.measured:
        basis = "a guess from the recipe, the models' sizes and the hardware"
    yield "time", f"about {clock(plan.seconds)}, {basis}"
    for change in plan.settings:
        values = f"{_short(change.before)} to {_short(change.after)}"
        yield (
            "setting",
            f"{change.setting}: {values}; redoes {', '.join(change.redoes) or 'nothing'}",
        )
    if plan.needs_allow_retrain:
        yield "needs", "--allow-retrain"
    for each in plan.documents[:LISTED_DOCUMENTS]:
        notes = ["not edited, but read differently before"] * (each.reason == "reread")
        notes += [f"{each.trained:,} to train"] * bool(each.trained)
        yield each.reason, each.document + (f" ({'; '.join(notes)})" if notes else "")
    if len(plan.documents) > LISTED_DOCUMENTS:
        yield "...", "--json lists more"


def _work(report: BakeReport) -> Iterator[tuple[str, str]]:
    if not report.tokens.trained:
        return
    seconds = report.seconds
    yield "tokens", _counted(asdict(report.tokens))
    stages = {"augmenting": seconds.augment, "training": seconds.train, "indexing": seconds.index}
    yield "seconds", ", ".join(f"{spent:,.0f} {stage}" for stage, spent in stages.items())
    yield "devices", ", ".join(f"{stage} on {each}" for stage, each in report.devices.items())
    if report.recall is not None:
        yield "recall", f"adapters answer {report.recall:.0%} of their training questions"
    if report.probe_recall is not None:
        yield "probes", f"and {report.probe_recall:.0%} of those that were held out"


def _counted(counts: dict[str, int]) -> str:
    return ", ".join(f"{n:,} {name}" for name, n in counts.items() if n) or "none"


def _short(value: Any) -> str:
    return "unset" if value in (None, []) else textwrap.shorten(str(value), 200, placeholder=" ...")
