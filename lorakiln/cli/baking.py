"""The commands that take a recipe: bake, submit, passages and warmup."""

import logging
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, redirect_stdout
from dataclasses import asdict
from functools import wraps
from inspect import Signature, signature
from json import dumps
from typing import Annotated, Any

from typer import Argument, Exit, Option

import lorakiln
from lorakiln.cli import logs, options
from lorakiln.cli.options import layers, print_json
from lorakiln.cli.summary import bake_summary
from lorakiln.pipelines.options import FLAGS, BakeOptions, flag_name
from lorakiln.schemas.errors import InputError, RefusedError
from lorakiln.schemas.results import BakeReport
from lorakiln.schemas.runs import stale_failure
from lorakiln.schemas.settings import resolve

log = logging.getLogger(__name__)


def _bake_arguments(
    sources: options.Sources,
    store: options.StoreUri,
    preset: options.Preset = None,
    config: options.ConfigFile = None,
    assignments: options.Assignments = None,
    include: options.Include = None,
    exclude: options.Exclude = None,
    never_bake: options.NeverBake = None,
    **flags: Any,
) -> dict[str, Any]:
    settings = layers(config, assignments, include=include, exclude=exclude, never_bake=never_bake)
    return {"sources": sources, "store": store, "config": settings, "preset": preset, **flags}


def _with_bake_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds a bake's flags to a command, which gets them first, as keywords for `lorakiln.bake`."""
    *shared, _ = signature(_bake_arguments).parameters.values()
    for name, flag in FLAGS.items():
        least = 0 if flag.type is int else None
        option = Option(flag_name(name), help=flag.help, metavar=flag.metavar, min=least)
        declared = signature(BakeOptions).parameters[name]
        shared.append(declared.replace(annotation=Annotated[flag.type, option]))
    _, *own = signature(command).parameters.values()

    @wraps(command)
    def call(**given: Any) -> None:
        command(_bake_arguments(**{each.name: given.pop(each.name) for each in shared}), **given)

    parameters = [each.replace(kind=each.KEYWORD_ONLY) for each in (*shared, *own)]
    vars(call)["__signature__"] = Signature(parameters)
    return call


@_with_bake_options
def bake(
    arguments: dict[str, Any],
    watch: Annotated[bool, Option("--watch", help="Go on, and bake each change.")] = False,
    every: Annotated[str, Option(metavar="DURATION", help="How often to look.")] = "5s",
    log_format: options.Logs = "text",
    json: options.Json = False,
) -> None:
    """Train an adapter for each new passage, index all passages, and commit a snapshot."""
    with _stdout_kept_clean():
        if watch:  # it ends only by an error or a signal, which is then the one JSON object
            for report in lorakiln.watch(**arguments, every=every):
                _print(report, json, dry_run=False)
        report = lorakiln.bake(**arguments)
    _finish(report, json, arguments["dry_run"])


@_with_bake_options
def submit(
    arguments: dict[str, Any],
    address: Annotated[
        str,
        Option(metavar="URL", envvar="RAY_API_SERVER_ADDRESS", help="As http://head:8265."),
    ],
    job_key: Annotated[
        str | None, Option(metavar="KEY", help="The same for each retry of one task.")
    ] = None,
    log_format: options.Logs = "text",
    json: options.Json = False,
) -> None:
    """Bake on a Ray cluster, and wait. Run again, it attaches to its job; stopped, it stops it."""
    report = lorakiln.submit(**arguments, address=address, job_key=job_key, log_format=log_format)
    _finish(report, json, arguments["dry_run"])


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
    questions: Annotated[str, Argument(help="Questions that you will never score on.")],
    store: options.StoreUri,
    preset: options.Preset = None,
    config: options.ConfigFile = None,
    assignments: options.Assignments = None,
    workers: Annotated[
        int | None, Option(metavar="N", min=1, help="Short for --set resources.actors=N.")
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


def _print(report: BakeReport, json: bool, dry_run: bool) -> None:
    error = {"error": asdict(stale_failure(report.stale))} if report.stale else {}
    print(dumps(asdict(report) | error) if json else bake_summary(report, dry_run), flush=True)


def _finish(report: BakeReport, json: bool, dry_run: bool) -> None:
    """Prints the report, and exits 3 if stale documents are left."""
    _print(report, json, dry_run)
    if report.stale:
        failure = stale_failure(report.stale)
        logs.say_error(failure.message, kind=failure.kind)
        raise Exit(RefusedError.exit_status)


def _stdout_kept_clean() -> AbstractContextManager[object]:
    """Ray prints there when a worker dies, which would spoil `--json`."""
    return redirect_stdout(sys.stderr)
