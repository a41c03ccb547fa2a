"""The commands that put a question to a store: ask and search."""

import textwrap
from dataclasses import asdict
from typing import Annotated

import typer

import lorakiln
from lorakiln.cli import options
from lorakiln.cli.options import print_json
from lorakiln.schemas import asking
from lorakiln.schemas.results import Source


def ask(
    question: str,
    store: options.StoreUri,
    mode: Annotated[
        asking.Mode, typer.Option(help="Adapters, passages in the prompt, both, or neither.")
    ] = asking.DEFAULT_MODE,
    k: options.K = None,
    compose: options.Compose = None,
    max_tokens: options.MaxTokens = asking.DEFAULT_MAX_TOKENS,
    base_model: options.BaseModel = None,
    json: options.Json = False,
) -> None:
    """Answer a question, and name the sources."""
    engine = lorakiln.Engine(store, base_model=base_model)
    answer = engine.ask(question, mode, k, compose, max_tokens)
    if json:
        print_json(asdict(answer))
    else:
        print(answer.answer, *map(_described, answer.sources), sep="\n\n")


def search(
    query: str,
    store: options.StoreUri,
    k: options.K = None,
    json: options.Json = False,
) -> None:
    """Show the passages nearest to a query."""
    result = lorakiln.Engine(store).search(query, k)
    if json:
        print_json(asdict(result))
    else:
        print(*map(_described, result.sources), sep="\n\n")


def _described(source: Source) -> str:
    adapter = f"adapter weight {source.weight:.2f}" if source.adapter_uri else "unbaked"
    excerpt = textwrap.shorten(source.text, 94, placeholder=" ...")
    return f"  {source.document} (score {source.score:.2f}, {adapter})\n  {excerpt}"
