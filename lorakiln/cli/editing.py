"""The commands with which a user mends a store's answers: correct, tune-retriever and pairs."""

from typing import Annotated

from typer import Argument, Option

import lorakiln
from lorakiln.cli import options
from lorakiln.cli.output import LISTED, counted, print_row, show
from lorakiln.schemas.errors import ConfigError
from lorakiln.schemas.results import Correction


def correct(
    store: options.StoreUri,
    question: Annotated[str | None, Argument(metavar="QUESTION")] = None,
    answer: Annotated[str | None, Argument(metavar="ANSWER")] = None,
    document: Annotated[
        str | None, Option(metavar="ID", help="The document that this corrects.")
    ] = None,
    file: Annotated[
        str | None, Option("--file", metavar="FILE", help="Rows of question, answer, document.")
    ] = None,
    replace: Annotated[
        bool, Option("--replace", help="Take the place of corrections that conflict.")
    ] = False,
    listing: Annotated[bool, Option("--list", help="List the corrections.")] = False,
    remove: Annotated[
        str | None, Option(metavar="ID", help="Remove one, by its id or its question.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Give the right answer to a question. It outranks the documents, from the next snapshot."""
    chosen = (question is not None) + (file is not None) + listing + (remove is not None)
    if chosen != 1 or (question is None) != (answer is None):
        raise ConfigError("give either QUESTION ANSWER, --file FILE, --list or --remove ID")
    if document is not None and question is None:
        raise ConfigError("--document goes with QUESTION ANSWER; a file has a column `document`")
    if question is not None and answer is not None:
        report = lorakiln.correct(question, answer, store, document=document, replace=replace)
    elif file is not None:
        report = lorakiln.correct_from(file, store, replace=replace)
    elif remove is not None:
        report = lorakiln.remove_correction(remove, store)
    else:
        every = lorakiln.list_corrections(store)
        lines = _described(every) or ["The store has no corrections."]
        return show({"corrections": every}, lines, json)
    what = f"{'without' if remove else 'with'} {counted(len(report.corrections), 'correction')}"
    headline = f"Committed snapshot {report.snapshot}, {what}, in {report.seconds:,.0f} s."
    if not report.committed:
        headline = f"Nothing changed: snapshot {report.snapshot} already has that."
    return show(report, [headline, *_described(report.corrections[:LISTED])], json)


def tune_retriever(
    store: options.StoreUri,
    limit: Annotated[
        int | None, Option(metavar="N", help="Train on at most N generated questions.")
    ] = None,
    reset: Annotated[bool, Option("--reset", help="Go back to the untuned embedder.")] = False,
    json: options.Json = False,
) -> None:
    """Train the query encoder on the store's generated questions. No passage is embedded again."""
    report = lorakiln.tune_retriever(store, limit=limit, reset=reset)
    lines = [f"Committed snapshot {report.snapshot} in {report.seconds:,.0f} s."]
    if not report.committed:
        lines = [f"Nothing changed: the latest is snapshot {report.snapshot}."]
    if report.recall:
        lines.append(f"  questions  {report.questions:,} trained on, {report.held_out:,} held out")
    for name, recall in report.recall.items():
        lines.append(f"  {name:<10} recall at 1 from {recall.before:.1%} to {recall.after:.1%}")
    show(report, lines, json)


def _described(corrections: list[Correction]) -> list[str]:
    lines = []
    for each in corrections:
        about = f", for {each.document}" if each.document else ""
        flag = f" (STALE: the document was {each.stale})" if each.stale else ""
        lines += [f"{each.id}{about}{flag}", f"  {each.question!r}", f"  {each.answer!r}"]
    return lines


def pairs(
    store: options.StoreUri,
    document: Annotated[str | None, Option(metavar="ID", help="Print only this one's.")] = None,
) -> None:
    """Print the training pairs as JSON Lines, to edit and give to bake --augmentations."""
    from lorakiln.maintenance.pairs import list_pairs

    for row in list_pairs(store, document):
        print_row(vars(row))
