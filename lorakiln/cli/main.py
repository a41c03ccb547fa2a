"""Builds the command, and turns every failure into one message and an exit status."""

import logging
import os
import sys
import traceback
from typing import Annotated

import typer

import lorakiln
from lorakiln.cli import asking, baking, scoring, stores
from lorakiln.cli.options import print_json
from lorakiln.schemas.errors import LorakilnError, brief

INTERRUPTED = 130

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
for command in (
    baking.bake,
    baking.passages,
    baking.warmup,
    asking.ask,
    asking.search,
    stores.status,
    scoring.inspect,
    stores.export,
):
    app.command()(command)
app.command("eval")(scoring.evaluate)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(lorakiln.__version__)
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Bake a corpus into one LoRA adapter per passage, and answer questions from the weights."""


def run(arguments: list[str]) -> int:
    try:
        status = app(arguments or ["--help"], prog_name="lorakiln", standalone_mode=False) or 0
        if status != INTERRUPTED:
            return status
        kind, message = "interrupted", "interrupted; a bake's finished work is kept"
    except LorakilnError as error:
        kind, message, status = error.kind, str(error), error.exit_status
    except typer.TyperException as error:
        kind, message, status = "usage", f"{error.format_message()} See --help.", 2
    except Exception as error:
        traceback.print_exc()
        kind, message, status = "bug", f"{type(error).__name__}: {brief(error)}", 1
    print(f"lorakiln: {message}", file=sys.stderr)
    if "--json" in arguments:
        print_json({"error": {"kind": kind, "message": message}})
    return status


def main() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("lorakiln: %(message)s"))
    logging.getLogger("lorakiln").addHandler(handler)
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    sys.exit(run(sys.argv[1:]))
