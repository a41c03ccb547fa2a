"""The command that answers over HTTP."""

import os
from typing import Annotated

from typer import Option

from lorakiln.cli import options
from lorakiln.schemas.asking import DEFAULT_CACHE_MB
from lorakiln.schemas.config import Precision
from lorakiln.schemas.questions import DEFAULT_LOG_DAYS


def serve(
    store: options.StoreUri,
    host: Annotated[
        str, Option(metavar="H", help="Any but loopback needs LORAKILN_API_KEY.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(metavar="P", min=0, max=65535, help="0 is any.")] = 8000,
    k: options.K = None,
    compose: options.Compose = None,
    config: options.AskConfig = None,
    settings: options.AskSettings = None,
    refresh_every: Annotated[
        str, Option(metavar="DURATION", help="How often to look for a new snapshot.")
    ] = "2s",
    cache_mb: Annotated[
        int, Option(metavar="N", min=0, help="Memory for adapters between requests.")
    ] = DEFAULT_CACHE_MB,
    max_queue: Annotated[
        int, Option(metavar="N", min=0, help="Requests that may wait; others get 429.")
    ] = 32,
    precision: Annotated[
        Precision, Option(help="In float32, no answer depends on its batch mates.")
    ] = "auto",
    base_model: options.BaseModel = None,
    citations_in_text: Annotated[
        bool, Option("--citations-in-text", help="End each answer with its citations.")
    ] = False,
    cors_origin: Annotated[
        list[str] | None,
        Option(metavar="ORIGIN", help="Let this site's pages call the server. Repeatable."),
    ] = None,
    question_log: Annotated[
        str | None,
        Option(
            metavar="URI",
            envvar="LORAKILN_QUESTION_LOG",
            help="Log questions and feedback to this folder or prefix, outside the store.",
        ),
    ] = None,
    question_log_days: Annotated[
        float, Option(metavar="N", help="Delete logged questions after so many days.")
    ] = DEFAULT_LOG_DAYS,
    log_format: options.Logs = "text",
) -> None:
    """Answer through OpenAI's API, and show a page for trying it."""
    from lorakiln.server.server import ServerOptions, serve

    given = {"ask.k": k, "ask.compose": compose}
    defaults = {key: value for key, value in given.items() if value is not None}
    serve(
        ServerOptions(
            store=store,
            host=host,
            port=port,
            key=os.environ.get("LORAKILN_API_KEY", "").strip() or None,
            config=[*options.layers(config, settings), defaults],
            refresh_every=refresh_every,
            cache_mb=cache_mb,
            max_queue=max_queue,
            precision=precision,
            base_model=base_model,
            cors_origins=cors_origin or (),
            citations_in_text=citations_in_text,
            question_log=question_log,
            question_log_days=question_log_days,
        )
    )
