"""The commands that take a recipe: bake, submit, passages, warmup and retrofit."""

import logging
import sys
import textwrap
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from dataclasses import asdict
from functools import wraps
from inspect import Signature, signature
from typing import Annotated, Any

from typer import Argument, Exit, Option

import lorakiln
from lorakiln.cli import logs, options
from lorakiln.cli.options import layers
from lorakiln.cli.output import LISTED, print_json, show
from lorakiln.pipelines.options import FLAGS, BakeOptions, flag_name
from lorakiln.progress import clock
from lorakiln.schemas.errors import ConfigError, InputError, RefusedError
from lorakiln.schemas.results import BakeReport, Forecast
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
    with redirect_stdout(sys.stderr):  # Ray prints when a worker dies, which would spoil --json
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
            where = {"document": passage.document, "position": passage.position}
            print_json(
                where | {"title": passage.title, "text": passage.text, "text_key": passage.key}
            )
    if corpus.problems:
        for problem in corpus.problems[:-1]:
            log.error("%s", problem.message)
        raise InputError(corpus.problems[-1].message)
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
    with redirect_stdout(sys.stderr):  # as for a bake
        report = lorakiln.warmup(questions, store, settings, preset=preset)
    lines = [
        f"The warm-up on {report.questions:,} questions is ready, with a loss of "
        f"{report.loss:.2f} after {report.steps:,} steps ({report.reused_steps:,} reused).",
        "Bake to use it. Adapters that weren't trained on top of it are trained again, with "
        "--allow-retrain.",
    ]
    show(report, lines, json)


def retrofit(
    store: options.StoreUri,
    more: Annotated[list[str] | None, Argument(hidden=True, metavar="")] = None,
    text: Annotated[
        list[str] | None,
        Option(metavar="SOURCE...", help="Train on these, and not on the store's passages."),
    ] = None,
    steps: Annotated[int | None, Option(metavar="N", help="Train for N steps.")] = None,
    reset: Annotated[bool, Option("--reset", help="Drop the retrofit.")] = False,
    config: options.ConfigFile = None,
    assignments: options.Assignments = None,
    json: options.Json = False,
) -> None:
    """Train RETRO's cross-attention on the frozen base, for the mode retro."""
    if more and not text:
        raise ConfigError(f"to train on {more[0]}, put --text before it")
    sources, settings = [*(text or ()), *(more or ())], layers(config, assignments)
    with redirect_stdout(sys.stderr):  # as for a bake
        report = lorakiln.retrofit(store, sources, settings, steps=steps, reset=reset)
    line = f"Committed snapshot {report.snapshot} in {report.seconds:,.0f} s."
    if not report.committed:
        line = f"Nothing changed: the latest is snapshot {report.snapshot}."
    show(report, [line], json)


def _print(report: BakeReport, json: bool, dry_run: bool) -> None:
    error = {"error": stale_failure(report.stale)} if report.stale else {}
    show(asdict(report) | error, _summary(report, dry_run), json)


def _finish(report: BakeReport, json: bool, dry_run: bool) -> None:
    """Prints the report, and exits 3 if stale documents are left."""
    _print(report, json, dry_run)
    if report.stale:
        failure = stale_failure(report.stale)
        logs.say_error(failure.message, kind=failure.kind)
        raise Exit(RefusedError.exit_status)


def _summary(report: BakeReport, dry_run: bool) -> list[str]:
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
    lines = [("documents", _nonzero(asdict(report.documents))), ("passages", _nonzero(passages))]
    if report.stale:
        lines.append(("stale", f"{report.stale:,} of the failed are served as they were"))
    lines += _reasons(report.plan) if dry_run else _work(report)
    return [headline, *(f"  {name:<10} {text}" for name, text in lines)]


def _reasons(plan: Forecast) -> Iterator[tuple[str, str]]:
    if not plan.seconds:
        yield "time", "none: the store is up to date" if plan.up_to_date else "none"
        return
    basis = "at the pace of this store's last bake"
    if not plan.measured:
        basis = "a guess from the recipe, the models' sizes and the hardware"
    yield "time", f"about {clock(plan.seconds)}, {basis}"
    if (tokens := plan.tokens).prompt:
        cost = f"{tokens.prompt:,} prompt and {tokens.completion:,} completion"
        yield "tokens", f"about {cost}, to augment"
    for change in plan.settings:
        values = f"{_short(change.before)} to {_short(change.after)}"
        redoes = ", ".join(change.redoes) or "nothing"
        yield "setting", f"{change.setting}: {values}; redoes {redoes}"
    if plan.needs_allow_retrain:
        yield "needs", "--allow-retrain"
    for each in plan.documents[:LISTED]:
        notes = ["not edited, but read differently before"] if each.reason == "reread" else []
        if each.trained:
            notes.append(f"{each.trained:,} to train")
        yield each.reason, each.document + (f" ({'; '.join(notes)})" if notes else "")
    if len(plan.documents) > LISTED:
        yield "...", "--json lists more"


def _work(report: BakeReport) -> Iterator[tuple[str, str]]:
    if not report.tokens.trained:
        return
    seconds = report.seconds
    yield "tokens", _nonzero(asdict(report.tokens))
    stages = {"augmenting": seconds.augment, "training": seconds.train, "indexing": seconds.index}
    yield "seconds", ", ".join(f"{spent:,.0f} {stage}" for stage, spent in stages.items())
    yield "devices", ", ".join(f"{stage} on {each}" for stage, each in report.devices.items())
    yield from (("fallback", each.fallback) for each in report.devices.values() if each.fallback)
    if report.recall is not None:
        yield "recall", f"adapters answer {report.recall:.0%} of their training questions"
    if report.probe_recall is not None:
        yield "probes", f"and {report.probe_recall:.0%} of those that were held out"


def _nonzero(counts: dict[str, int]) -> str:
    return ", ".join(f"{n:,} {name}" for name, n in counts.items() if n) or "none"


def _short(value: Any) -> str:
    return "unset" if value in (None, []) else textwrap.shorten(str(value), 200, placeholder=" ...")
