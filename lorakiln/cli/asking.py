"""The commands that put a question to a store: ask and search."""

import textwrap
from typing import Annotated

from typer import Option

import lorakiln
from lorakiln.cli import options
from lorakiln.cli.output import print_json, show
from lorakiln.schemas import asking
from lorakiln.schemas.escaping import escaped_line, escaped_text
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
        place = "" if each.document.startswith(CORRECTION_ID) else f", passage {each.position + 1}"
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
