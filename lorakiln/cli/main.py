"""Builds the command, and turns every failure into one message and an exit status."""

import logging
import os
import signal
import sys
import threading
from typing import Annotated

import typer
from typer import Option

import lorakiln
from lorakiln.cli import asking, baking, editing, logs, maintenance, scoring, status
from lorakiln.cli.output import print_json
from lorakiln.models.device_errors import as_unavailable
from lorakiln.schemas.errors import IncompleteError, LorakilnError, brief

INTERRUPTED = 128 + signal.SIGINT
TERMINATED = 128 + signal.SIGTERM
_KEPT = "interrupted; a bake's finished work is kept"

_terminated = threading.Event()

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (
    baking.bake,
    baking.submit,
    baking.passages,
    baking.warmup,
    baking.retrofit,
    editing.correct,
    editing.tune_retriever,
    asking.ask,
    asking.search,
    asking.serve,
    status.status,
    status.questions,
    scoring.inspect,
    editing.pairs,
    maintenance.export,
    maintenance.verify,
    maintenance.rollback,
    maintenance.gc,
    maintenance.erase,
):
    app.command(short_help=command.__doc__)(command)  # or the list would cut it short
app.command("eval", short_help=scoring.evaluate.__doc__)(scoring.evaluate)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(lorakiln.__version__)
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Bake a corpus into one LoRA adapter per passage, and answer questions from the weights."""


def run(arguments: list[str]) -> int:
    """Runs a command, and returns its exit status."""
    report = {}
    logs.use_format("json" if os.environ.get("LORAKILN_LOG_FORMAT") == "json" else "text")
    try:
        code = app(arguments or ["--help"], prog_name="lorakiln", standalone_mode=False) or 0
        if code != INTERRUPTED:
            return code
        kind, message = "interrupted", _KEPT
        code = TERMINATED if _terminated.is_set() else INTERRUPTED
    except SystemExit as exit:
        if exit.code != signal.SIGTERM:  # how Ray's own handler stops, while Ray starts
            raise
        kind, message, code = "interrupted", _KEPT, TERMINATED
    except LorakilnError as error:
        kind, message, code = error.kind, str(error), error.exit_status
        if isinstance(error, IncompleteError):
            report = vars(error.report)
    except typer.TyperException as error:
        kind, message, code = "usage", f"{error.format_message()} See --help.", 2
    except Exception as error:
        if failure := as_unavailable(error):
            kind, message, code = failure.kind, str(failure), failure.exit_status
        else:
            logs.say_error("this is a fault of lorakiln's", error)
            kind, message, code = "bug", f"{type(error).__name__}: {brief(error)}", 1
    logs.say_error(message, kind=kind)
    if "--json" in arguments:
        print_json(report | {"error": {"kind": kind, "message": message}})
    return code


def _terminate(*_: object) -> None:
    """Turns SIGTERM into Ctrl-C, for which every library knows how to stop."""
    _terminated.set()
    raise KeyboardInterrupt


def main() -> None:
    logging.getLogger("lorakiln").addHandler(logs.HANDLER)
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    signal.signal(signal.SIGTERM, _terminate)
    sys.exit(run(sys.argv[1:]))
