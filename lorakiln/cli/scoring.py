"""The commands that judge a store's adapters: eval and inspect."""

import json as json_module
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import lorakiln
from lorakiln.cli import options
from lorakiln.cli.options import print_json
from lorakiln.cli.outputs import require_writable, write_whole
from lorakiln.schemas.asking import DEFAULT_MAX_TOKENS
from lorakiln.schemas.scores import Difference, Estimate, Evaluation, InspectedPassage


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
    max_tokens: options.MaxTokens = DEFAULT_MAX_TOKENS,
    document: options.Documents = None,
    metadata: options.Metadata = None,
    settings: options.AskSettings = None,
    base_model: options.BaseModel = None,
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
        config=options.layers(None, settings),
        documents=document or None,
        metadata=options.wanted(metadata),
    )
    if predictions_path:
        lines = (json_module.dumps(asdict(each)) + "\n" for each in evaluation.predictions)
        write_whole(predictions_path, "".join(lines))
    if report_path:
        _write_report(report_path, evaluation, store)
    if json:
        fields = asdict(replace(evaluation, questions=[], predictions=[]))
        del fields["predictions"]
        print_json(fields | {"questions": len(evaluation.questions)})
    else:
        print(*_summary(evaluation), sep="\n")


def inspect(
    document: str,
    store: options.StoreUri,
    base_model: options.BaseModel = None,
    json: options.Json = False,
) -> None:
    """Show a document's passages, their training pairs, and what each adapter recalls."""
    from lorakiln.evaluation.inspection import inspect_document
    from lorakiln.serving.snapshot import SnapshotView

    view = SnapshotView(store, base_model)
    passages = inspect_document(view, document)
    if json:
        found = list(map(asdict, passages))
        print_json({"snapshot": view.snapshot.number, "document": document, "passages": found})
    else:
        print(*("\n".join(_described(p, len(passages))) for p in passages), sep="\n\n")


def _write_report(path: Path, evaluation: Evaluation, store: str) -> None:
    from lorakiln.evaluation.report import render_report
    from lorakiln.serving.snapshot import SnapshotView

    write_whole(path, render_report(evaluation, SnapshotView(store, snapshot=evaluation.snapshot)))


def _summary(evaluation: Evaluation) -> Iterator[str]:
    kind = "held-out probes" if evaluation.probes else "questions"
    yield (
        f"Snapshot {evaluation.snapshot}: {len(evaluation.questions):,} {kind}, "
        f"k = {evaluation.k}, {evaluation.compose}. In brackets, 95% intervals.\n"
    )
    scores = (
        [
            mode,
            *map(_score, (s.exact_match, s.f1, s.contains)),
            f"{s.supported:.0f}",
            f"{s.prompt_tokens:,.0f}",
            f"{s.latency:.2f} s",
        ]
        for mode, s in evaluation.modes.items()
    )
    yield _table(["mode", "exact match", "F1", "contains", "cited", "prompt", "latency"], scores)
    if evaluation.comparisons:
        gaps = (
            [f"{c.mode} - {c.baseline}", _gap(c.f1), _gap(c.contains)]
            for c in evaluation.comparisons
        )
        yield "\n" + _table(["question by question", "F1", "contains"], gaps)
    if found := evaluation.retrieval:
        deeper = f", and {_score(found.recall_at_k)} at {evaluation.k}" if evaluation.k > 1 else ""
        yield f"\nRetrieval's recall is {_score(found.recall_at_1)} at 1{deeper}."
    if auto := evaluation.modes.get("auto"):
        yield f"auto abstained on {auto.abstained:.1f}% of the questions."
    if evaluation.payback and (count := evaluation.payback.questions_by_seconds):
        yield f"Against context, the bake's time is repaid after {count:,} questions."


def _score(score: Estimate) -> str:
    return f"{score.mean:.1f} [{score.low:.0f}, {score.high:.0f}]"


def _gap(gap: Difference) -> str:
    p = "p<0.001" if gap.p_value < 0.001 else f"p={gap.p_value:.3f}"
    return f"{gap.mean:+.1f} [{gap.low:+.0f}, {gap.high:+.0f}] {p}"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    table = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)


def _described(passage: InspectedPassage, count: int) -> Iterator[str]:
    yield f"Passage {passage.position + 1} of {count}" + (passage.title and f": {passage.title}")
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
