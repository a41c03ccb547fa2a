"""The commands that take a recipe: bake, submit, passages and warmup."""

import logging
import sys
from contextlib import AbstractContextManager, redirect_stdout
from dataclasses import asdict
from json import dumps
from typing import Annotated, Any

import typer

import lorakiln
from lorakiln.cli import options
from lorakiln.cli.options import layers, print_json
from lorakiln.cli.summary import bake_summary
from lorakiln.schemas.errors import InputError
from lorakiln.schemas.settings import resolve

log = logging.getLogger(__name__)


def bake(
    sources: options.Sources,
    store: options.StoreUri,
    preset: options.Preset = None,
    config: options.ConfigFile = None,
    assignments: options.Assignments = None,
    include: options.Include = None,
    exclude: options.Exclude = None,
    never_bake: options.NeverBake = None,
    changed: options.Changed = None,
    dry_run: options.DryRun = False,
    max_passages: options.MaxPassages = None,
    deadline: options.Deadline = None,
    allow_mass_delete: options.AllowMassDelete = False,
    allow_retrain: options.AllowRetrain = False,
    retry_failed: options.RetryFailed = False,
    gate: options.Gate = None,
    watch: Annotated[bool, typer.Option("--watch", help="Go on, and bake each change.")] = False,
    every: Annotated[str, typer.Option(metavar="DURATION", help="How often to look.")] = "5s",
    log_format: options.Logs = "text",
    json: options.Json = False,
) -> None:
    """Train an adapter for each new passage, index all passages, and commit a snapshot."""
    settings = layers(config, assignments, include=include, exclude=exclude, never_bake=never_bake)
    wishes: dict[str, Any] = {
        "preset": preset,
        "changed": changed,
        "dry_run": dry_run,
        "max_passages": max_passages,
        "deadline": deadline,
        "allow_mass_delete": allow_mass_delete,
        "allow_retrain": allow_retrain,
        "retry_failed": retry_failed,
        "gate": gate,
    }
    with _stdout_kept_clean():
        if watch:  # it ends only by an error or a signal, which is then the one JSON object
            for report in lorakiln.watch(sources, store, settings, every=every, **wishes):
                print(dumps(asdict(report)) if json else bake_summary(report, dry_run), flush=True)
        report = lorakiln.bake(sources, store, settings, **wishes)
    print(dumps(asdict(report)) if json else bake_summary(report, dry_run))


def submit(
    sources: options.Sources,
    store: options.StoreUri,
    address: Annotated[
        str,
        typer.Option(metavar="URL", envvar="RAY_API_SERVER_ADDRESS", help="As http://head:8265."),
    ],
    preset: options.Preset = None,
    config: options.ConfigFile = None,
    assignments: options.Assignments = None,
    include: options.Include = None,
    exclude: options.Exclude = None,
    never_bake: options.NeverBake = None,
    changed: options.Changed = None,
    dry_run: options.DryRun = False,
    max_passages: options.MaxPassages = None,
    deadline: options.Deadline = None,
    allow_mass_delete: options.AllowMassDelete = False,
    allow_retrain: options.AllowRetrain = False,
    retry_failed: options.RetryFailed = False,
    gate: options.Gate = None,
    job_key: Annotated[
        str | None, typer.Option(metavar="KEY", help="The same for each retry of one task.")
    ] = None,
    log_format: options.Logs = "text",
    json: options.Json = False,
) -> None:
    """Bake on a Ray cluster, and wait. Run again, it attaches to its job; stopped, it stops it."""
    report = lorakiln.submit(
        sources,
        store,
        layers(config, assignments, include=include, exclude=exclude, never_bake=never_bake),
        address=address,
        job_key=job_key,
        log_format=log_format,
        preset=preset,
        changed=changed,
        dry_run=dry_run,
        max_passages=max_passages,
        deadline=deadline,
        allow_mass_delete=allow_mass_delete,
        allow_retrain=allow_retrain,
        retry_failed=retry_failed,
        gate=gate,
    )
    print(dumps(asdict(report)) if json else bake_summary(report, dry_run))


def passages(
    sources: options.Sources,
    preset: options.Preset = None,
    config: options.ConfigFile = None,
    assignments: options.Assignments = None,
    include: options.Include = None,
    exclude: options.Exclude = None,
) -> None:
    """Print the passages that a bake would train on, as JSON Lines. Loads no model."""
    from lorakiln.corpus.scan import scan

    settings = resolve(preset, None, layers(config, assignments, include=include, exclude=exclude))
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
            "Bake to use it. Adapters that weren't trained on top of it are trained again, with "
            "--allow-retrain."
        )


def _stdout_kept_clean() -> AbstractContextManager[object]:
    """Ray prints there when a worker dies, which would spoil `--json`."""
    return redirect_stdout(sys.stderr)
