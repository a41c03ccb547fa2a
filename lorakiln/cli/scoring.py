"""The commands that judge a store's adapters: eval and inspect."""

import textwrap
from collections.abc import Iterator
from dataclasses import asdict
from json import dumps
from typing import Annotated

from typer import Argument, Option

import lorakiln
from lorakiln.cli import options
from lorakiln.cli.eval_summary import eval_summary
from lorakiln.cli.output import print_json, require_writable, show, write_whole
from lorakiln.schemas.escaping import escaped_line, escaped_text
from lorakiln.schemas.scores import InspectedPassage


def evaluate(
    store: options.StoreUri,
    questions: Annotated[
        str | None, Argument(help="A questions file. Without one, the store's probes.")
    ] = None,
    modes: Annotated[
        str | None,
        Option(
            metavar="A,B",
            help="Those of ask; wrong-adapter, gold-adapter, gold-context, da-rag, da-rag-pairs; "
            "or all.",
        ),
    ] = None,
    k: options.K = None,
    compose: options.Compose = None,
    predictions: Annotated[
        str | None, Option(metavar="FILE", help="Write every answer as JSON Lines.")
    ] = None,
    report: Annotated[
        str | None, Option(metavar="FILE.html", help="Write a page with all the details.")
    ] = None,
    limit: Annotated[
        int | None, Option(metavar="N", help="Ask a seeded sample of N questions.")
    ] = None,
    max_tokens: options.MaxTokens = None,
    document: options.Documents = None,
    metadata: options.Metadata = None,
    config: options.AskConfig = None,
    settings: options.AskSettings = None,
    base_model: options.BaseModel = None,
    judge: Annotated[
        str | None, Option(metavar="URL", help="An OpenAI-compatible server that grades answers.")
    ] = None,
    judge_model: Annotated[str | None, Option(metavar="NAME", help="Its model.")] = None,
    json: options.Json = False,
) -> None:
    """Score the store's answers in several modes, against controls."""
    predictions_path, report_path = require_writable([predictions, report], besides=questions)
    evaluation = lorakiln.evaluate(
        questions,
        store,
        None if modes is None else [mode.strip() for mode in modes.split(",")],
        k,
        compose,
        limit=limit,
        max_tokens=max_tokens,
        base_model=base_model,
        config=options.layers(config, settings),
        documents=document or None,
        metadata=options.wanted(metadata),
        judge=judge,
        judge_model=judge_model,
    )
    if predictions_path:
        lines = (dumps(asdict(each)) + "\n" for each in evaluation.predictions)
        write_whole(predictions_path, "".join(lines))
    if report_path:
        from lorakiln.answering.snapshot import SnapshotView
        from lorakiln.evaluation.report import render_report

        view = SnapshotView(store, snapshot=evaluation.snapshot)
        write_whole(report_path, render_report(evaluation, view))
    fields = vars(evaluation) | {"questions": len(evaluation.questions)}
    del fields["predictions"]
    show(fields, eval_summary(evaluation), json)


def inspect(
    document: str,
    store: options.StoreUri,
    base_model: options.BaseModel = None,
    json: options.Json = False,
) -> None:
    """Show a document's passages, their training pairs, and what each adapter recalls."""
    from lorakiln.answering.snapshot import SnapshotView
    from lorakiln.evaluation.inspection import inspect_document

    view = SnapshotView(store, base_model)
    passages = inspect_document(view, document)
    if json:
        print_json({"snapshot": view.snapshot.number, "document": document, "passages": passages})
    else:  # a pair's answer keeps its newlines and tabs
        described = ("\n".join(_described(each, len(passages))) for each in passages)
        print(escaped_text("\n\n".join(described)))


def _described(passage: InspectedPassage, count: int) -> Iterator[str]:
    title = passage.title and f": {escaped_line(passage.title)}"
    yield f"Passage {passage.position + 1} of {count}{title}"
    for text in (passage.text, *(f"(rewrite) {rewrite}" for rewrite in passage.rewrites)):
        yield textwrap.fill(text, 96, initial_indent="  ", subsequent_indent="  ")
    if fit := passage.fit:
        yield f"\n  loss {fit.loss:.3f} after {fit.steps:,} steps and {fit.tokens:,} tokens"
    else:
        yield f"\n  {passage.state}" + (f": {passage.error}" if passage.error else "")
    for name, pairs in (("training pairs", passage.pairs), ("held-out probes", passage.probes)):
        if pairs:
            yield f"\n  {name}: {sum(pair.recalled for pair in pairs)} of {len(pairs)} recalled"
        for pair in pairs:
            said = "" if pair.recalled or pair.reply is None else f"  (says: {pair.reply!r})"
            yield f"  {'+' if pair.recalled else '-'} {pair.question}  {pair.answer}{said}"
