"""The commands that judge a store's adapters: eval and inspect."""

import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict
from json import dumps
from typing import Annotated

from typer import Argument, Option

import lorakiln
from lorakiln.cli import options
from lorakiln.cli.output import print_json, require_writable, show, write_whole
from lorakiln.schemas.escaping import escaped_line, escaped_text
from lorakiln.schemas.scores import Difference, Estimate, Evaluation, InspectedPassage, ModeScores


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
    yield f"Passage {passage.passage} of {count}{title}"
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


_Columns = dict[str, Callable[[ModeScores], float | None]]
_GROUNDING: _Columns = {
    "faithfulness": lambda s: s.faithfulness,
    "answer relevance": lambda s: s.answer_relevance,
    "context precision": lambda s: s.context_precision,
    "context recall": lambda s: s.context_recall,
}
_DOUBT: _Columns = {
    "right if cited": lambda s: s.right_if_supported,
    "unanswerable declined": lambda s: s.declined,
}
_JUDGED: _Columns = {
    "judged correct": lambda s: s.judge.correct if s.judge else None,
    "faithful": lambda s: s.judge.faithful if s.judge else None,
    "relevant": lambda s: s.judge.relevant if s.judge else None,
}


def eval_summary(evaluation: Evaluation) -> Iterator[str]:
    """Yields the lines of an evaluation's tables and conclusions."""
    kind = "held-out probes" if evaluation.probes else "questions"
    yield (
        f"Snapshot {evaluation.snapshot}: {len(evaluation.questions):,} {kind}, "
        f"k = {evaluation.k}, {evaluation.compose}. In brackets, 95% intervals."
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
    if any(question.answers for question in evaluation.questions):
        header = ["mode", "exact match", "F1", "contains", "cited", "prompt", "latency"]
        yield from _table(header, scores)
        yield from _measures(evaluation, _GROUNDING)
    yield from _measures(evaluation, _DOUBT)
    if any(scores.judge for scores in evaluation.modes.values()):
        yield from _measures(evaluation, _JUDGED)
    if evaluation.comparisons:
        gaps = (
            [f"{c.mode} - {c.baseline}", _gap(c.f1), _gap(c.contains)]
            for c in evaluation.comparisons
        )
        yield from _table(["question by question", "F1", "contains"], gaps)
    if found := evaluation.retrieval:
        deeper = f", and {_score(found.recall_at_k)} at {evaluation.k}" if evaluation.k > 1 else ""
        yield from ("", f"Retrieval's recall is {_score(found.recall_at_1)} at 1{deeper}.")
    if auto := evaluation.modes.get("auto"):
        yield f"auto abstained on {auto.abstained:.1f}% of the questions that have answers."
        points = (f"{each.accuracy:.0f}% of {each.coverage:.0f}%" for each in auto.coverage)
        yield f"By falling confidence, it is right on {', '.join(points)}."
    yield from _bought(evaluation)
    yield from _verdict(evaluation)
    if evaluation.payback and (count := evaluation.payback.questions_by_seconds):
        yield f"Against context, the bake's time is repaid after {count:,} questions."


def _bought(evaluation: Evaluation) -> list[str]:
    """Tabulates each mode's F1 and CPU time beside the reader's, and the adapters' part in it."""
    reader = evaluation.modes.get("reader")
    rows = (
        [
            mode,
            f"{s.f1.mean:.1f}",
            f"{s.f1.mean - reader.f1.mean:+.1f}" if reader else "-",
            f"{s.cpu_seconds:.3f} s",
            f"{s.cpu_seconds / reader.cpu_seconds:.2f}" if reader and reader.cpu_seconds else "-",
            f"{s.by_adapter:.0f}",
            _whole(s.right_if_by_adapter),
        ]
        for mode, s in evaluation.modes.items()
    )
    header = ["mode", "F1", "less reader's", "CPU a question", "times reader's"]
    return [*_table([*header, "by adapters alone", "right of those"], rows), ""]


def _verdict(evaluation: Evaluation) -> Iterator[str]:
    """Says whether the bake buys anything over the reader."""
    for mode, repayment in evaluation.repayment.items():
        if repayment.questions:
            outcome = (
                f"repays the bake's {evaluation.bake_seconds:,.0f} s "
                f"after {repayment.questions:,} questions"
            )
        elif repayment.seconds_saved > 0:
            outcome = "saves time, but the store has no record of how long its bakes took"
        else:
            outcome = "never repays the bake: its adapters save no time"
        yield f"Against reader, {mode} {outcome}."
    for each in evaluation.comparisons:
        if (each.mode, each.baseline) == ("auto", "reader") and each.f1.low <= 0:
            saves = evaluation.repayment["auto"].seconds_saved > 0
            how = "better than" if each.f1.high < 0 else "as well as"
            yield f"The reader alone, which needs no bake, answers {how} auto" + (
                "." if saves else ", and no later: it is the better choice here."
            )


def _measures(evaluation: Evaluation, columns: _Columns) -> list[str]:
    rows = (
        [mode, *(_whole(of(s)) for of in columns.values())] for mode, s in evaluation.modes.items()
    )
    return _table(["mode", *columns], rows)


def _whole(value: float | None) -> str:
    return "-" if value is None else f"{value:.0f}"


def _score(score: Estimate) -> str:
    return f"{score.mean:.1f} [{score.low:.0f}, {score.high:.0f}]"


def _gap(gap: Difference) -> str:
    p = "p<0.001" if gap.p_value < 0.001 else f"p={gap.p_value:.3f}"
    return f"{gap.mean:+.1f} [{gap.low:+.0f}, {gap.high:+.0f}] {p}"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    table = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ["", *("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)]
