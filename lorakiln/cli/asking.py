"""The commands that put questions to a store: ask, search and serve."""

import os
import textwrap
from typing import Annotated

from typer import Option

import lorakiln
from lorakiln.cli import options
from lorakiln.cli.output import print_json, show
from lorakiln.schemas import asking
from lorakiln.schemas.asking import DEFAULT_CACHE_MB
from lorakiln.schemas.config import Precision
from lorakiln.schemas.escaping import escaped_line, escaped_text
from lorakiln.schemas.questions import DEFAULT_LOG_DAYS
from lorakiln.schemas.records import CORRECTION_ID
from lorakiln.schemas.results import Answer, Source


def ask(
    question: str,
    store: options.StoreUri,
    mode: Annotated[
        asking.Mode, Option(help="What answers: docs/answers.md has each mode.")
    ] = asking.DEFAULT_MODE,
    k: options.K = None,
    compose: options.Compose = None,
    max_tokens: options.MaxTokens = None,
    document: options.Documents = None,
    metadata: options.Metadata = None,
    config: options.AskConfig = None,
    settings: options.AskSettings = None,
    base_model: options.BaseModel = None,
    json: options.Json = False,
) -> None:
    """Answer a question, and cite the sentence that supports the answer."""
    engine = lorakiln.Engine(store, base_model=base_model, config=options.layers(config, settings))
    only, wanted = document or None, options.wanted(metadata)
    answer = engine.ask(question, mode, k, compose, max_tokens, documents=only, metadata=wanted)
    if json:
        print_json(answer)
    else:  # an answer keeps its newlines and tabs
        hops = [f"Hop {n}: {h.query} {h.answer}" for n, h in enumerate(answer.hops, start=1)]
        parts = [answer.answer, *hops, *_support(answer)]
        sources = map(escaped_line, _sources(answer.sources))
        print(escaped_text("\n\n".join(parts)), *sources, sep="\n")


def search(
    query: str,
    store: options.StoreUri,
    k: options.K = None,
    document: options.Documents = None,
    metadata: options.Metadata = None,
    config: options.AskConfig = None,
    settings: options.AskSettings = None,
    json: options.Json = False,
) -> None:
    """Show the passages nearest to a query."""
    engine = lorakiln.Engine(store, config=options.layers(config, settings))
    result = engine.search(query, k, documents=document or None, metadata=options.wanted(metadata))
    show(result, _sources(result.sources)[1:], json)


def _support(answer: Answer) -> list[str]:
    needs_none = answer.abstained or answer.small_talk or answer.mode == "closed-book"
    if not (answer.supported or needs_none):
        return [f"Unsupported (confidence {answer.confidence:.2f}): check it in the sources."]
    lines = []
    for each in answer.citations:
        is_shown = " ".join(each.sentence.split()) in " ".join(answer.answer.split())
        quoted = "Quoted" if is_shown else f'"{each.sentence}"'
        place = "" if each.document.startswith(CORRECTION_ID) else f", passage {each.passage}"
        lines.append(textwrap.fill(f"{quoted} ({escaped_line(each.document)}{place})", 96))
    if answer.supported:
        lines.append(f"Confidence {answer.confidence:.2f}")
    return list(dict.fromkeys(lines))


def _sources(sources: list[Source]) -> list[str]:
    lines = []
    for source in sources:
        use = f"{source.route}: {source.reason}" if source.route else "baked"
        if source.weight:
            use += f", weight {source.weight:.2f}"
        elif not (source.route or source.adapter_uri):
            use = "unbaked"
        excerpt = textwrap.shorten(source.text, 94, placeholder=" ...")
        lines += ["", f"  {source.document} (score {source.score:.2f}; {use})", f"  {excerpt}"]
    return lines


def serve(
    store: options.StoreUri,
    host: Annotated[
        str, Option(metavar="H", help="Any but loopback needs LORAKILN_API_KEY or --keys.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(metavar="P", min=0, max=65535, help="0 is any.")] = 8000,
    keys: Annotated[
        str | None,
        Option(metavar="FILE", help="A YAML list of keys, each with the documents that it opens."),
    ] = None,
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
            keys_file=keys,
        )
    )
