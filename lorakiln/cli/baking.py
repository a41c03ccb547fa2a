"""The commands that take a recipe: bake, passages and warmup."""

import logging
import sys
from contextlib import AbstractContextManager, redirect_stdout
from dataclasses import asdict
from typing import Annotated

import typer

import lorakiln
from lorakiln.cli import options
from lorakiln.cli.options import layers, print_json
from lorakiln.schemas.errors import InputError
from lorakiln.schemas.results import BakeReport
from lorakiln.schemas.settings import resolve

log = logging.getLogger(__name__)


def bake(
    sources: options.Sources,
    store: options.StoreUri,
    preset: options.Preset = None,
    config: options.ConfigFile = None,
    assignments: options.Assignments = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count, and write nothing.")] = False,
    max_passages: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Train at most N, and index all.")
    ] = None,
    allow_mass_delete: Annotated[
        bool, typer.Option("--allow-mass-delete", help="Let over half the documents go.")
    ] = False,
    gate: Annotated[
        float | None,
        typer.Option(
            metavar="SHARE", help="Commit only if adapters answer so many probes, 0 to 1."
        ),
    ] = None,
    json: options.Json = False,
) -> None:
    """Train an adapter for each new passage, index all passages, and commit a snapshot."""
    with _stdout_kept_clean():
        report = lorakiln.bake(
            sources,
            store,
            layers(config, assignments),
            preset=preset,
            dry_run=dry_run,
            max_passages=max_passages,
            allow_mass_delete=allow_mass_delete,
            gate=gate,
        )
    if json:
        print_json(asdict(report))
    else:
        print(_summary(report, dry_run))


def passages(
    sources: options.Sources,
    preset: options.Preset = None,
    config: options.ConfigFile = None,
    assignments: options.Assignments = None,
) -> None:
    """Print the passages that a bake would train on, as JSON Lines. Loads no model."""
    from lorakiln.corpus.scan import scan

    settings = resolve(preset, None, layers(config, assignments))
    with scan(sources, settings.chunking, settings.source) as corpus:
        for passage in corpus.spool.passages(corpus.documents):
            print_json({"document": passage.document, "title": passage.title, "text": passage.text})
    if corpus.problems:
        *others, last = (problem.message for problem in corpus.problems)
        for message in others:
            log.error("%s", message)
        raise InputError(last)
    if not corpus.documents:
        raise InputError(f"no documents in {', '.join(sources)}")


def warmup(
    questions: Annotated[str, typer.Argument(help="Questions that you will never score on.")],
    store: options.StoreUri,
    preset: options.Preset = None,
    config: options.ConfigFile = None,
    assignments: options.Assignments = None,
    workers: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Short for --set resources.actors=N.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Train a task adapter that all passage adapters share, from the next bake on."""
    settings = [*layers(config, assignments), {"resources.actors": workers} if workers else {}]
    with _stdout_kept_clean():
        report = lorakiln.warmup(questions, store, settings, preset=preset)
    if json:
        print_json(asdict(report))
    else:
        print(
            f"The warm-up on {report.questions:,} questions is ready, with a loss of "
            f"{report.loss:.2f} after {report.steps:,} steps ({report.reused_steps:,} reused).\n"
            "Bake to use it: every adapter that wasn't trained on top of it is trained again."
        )


def _stdout_kept_clean() -> AbstractContextManager[object]:
    """Ray prints there when a worker dies, which would spoil `--json`."""
    return redirect_stdout(sys.stderr)


def _summary(report: BakeReport, dry_run: bool) -> str:
    def counted(counts: dict[str, int]) -> str:
        return ", ".join(f"{n:,} {name}" for name, n in counts.items() if n) or "none"

    passages = asdict(report.passages)
    del passages["total"]
    if dry_run:
        headline = "Dry run: nothing was written."
        passages = {"to train": passages.pop("trained"), **passages}
    elif report.committed:
        headline = f"Committed snapshot {report.snapshot} in {report.seconds.total:,.0f} s."
    else:
        headline = f"Nothing changed: snapshot {report.snapshot} is up to date."
    lines = {"documents": counted(asdict(report.documents)), "passages": counted(passages)}
    if report.tokens.trained:
        seconds = report.seconds
        lines["tokens"] = counted(asdict(report.tokens))
        lines["seconds"] = (
            f"{seconds.augment:,.0f} augmenting, {seconds.train:,.0f} training, "
            f"{seconds.index:,.0f} indexing"
        )
        if report.recall is not None:
            lines["recall"] = f"adapters answer {report.recall:.0%} of their training questions"
        if report.probe_recall is not None:
            lines["probes"] = f"and {report.probe_recall:.0%} of those that were held out"
    return "\n".join([headline, *(f"  {name:<10} {text}" for name, text in lines.items())])
