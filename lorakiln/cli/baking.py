"""The commands that read sources: bake and passages."""

import logging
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
    json: options.Json = False,
) -> None:
    """Train an adapter for each new passage, index all passages, and commit a snapshot."""
    report = lorakiln.bake(
        sources,
        store,
        layers(config, assignments),
        preset=preset,
        dry_run=dry_run,
        max_passages=max_passages,
        allow_mass_delete=allow_mass_delete,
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

    with scan(sources, resolve(preset, None, layers(config, assignments)).chunking) as corpus:
        for passage in corpus.spool.passages(corpus.documents):
            print_json({"document": passage.document, "title": passage.title, "text": passage.text})
    if corpus.problems:
        *others, last = (problem.message for problem in corpus.problems)
        for message in others:
            log.error("%s", message)
        raise InputError(last)
    if not corpus.documents:
        raise InputError(f"no documents in {', '.join(sources)}")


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
    return "\n".join([headline, *(f"  {name:<10} {text}" for name, text in lines.items())])
