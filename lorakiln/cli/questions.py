"""The command that shows what a question log holds."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Annotated

from typer import Option

import lorakiln
from lorakiln.cli import options
from lorakiln.cli.options import print_json
from lorakiln.schemas.escaping import escaped_line
from lorakiln.schemas.questions import DEFAULT_TOP, QuestionsReport

QUESTION_LOG = Option(
    metavar="URI", envvar="LORAKILN_QUESTION_LOG", help="The folder or prefix that servers log to."
)
_SHOWN_CHARACTERS = 200


def questions(
    store: options.StoreUri,
    question_log: Annotated[str, QUESTION_LOG],
    since: Annotated[
        str | None, Option(metavar="DURATION", help="Count only the last, say, 7d.")
    ] = None,
    top: Annotated[int, Option(metavar="N", min=1, help="The length of each list.")] = DEFAULT_TOP,
    json: options.Json = False,
) -> None:
    """Show the hot passages, the unanswered questions and the disliked answers."""
    report = lorakiln.questions(store, question_log, since=since, top=top)
    if json:
        print_json(asdict(report))
    else:
        print(*_lines(report), sep="\n")


def _lines(report: QuestionsReport) -> Iterator[str]:
    yield (
        f"{report.questions:,} questions, {report.answered:,} answered; "
        f"{report.up:,} answers liked, {report.down:,} disliked."
    )
    if report.hot:
        yield f"\nHot passages (about {report.break_even} questions repay a bake)"
        yield f"{'questions':>11}  {'repaid':>6}  {'state':<5}  passage"
    for hot in report.hot:
        share, state = hot.questions / report.break_even, "baked" if hot.baked else "text"
        place = f"{_inert(hot.document)}, passage {hot.position + 1}"
        yield f"{hot.questions:>11,}  {share:>6.0%}  {state:<5}  {place}"
    if report.unanswered:
        yield "\nUnanswered questions"
    for group in report.unanswered:
        yield f"{group.count:>11,}  {_inert(group.question)}"
    if report.disliked:
        yield "\nDisliked answers"
    for each in report.disliked:
        texts = {"question": each.question, "answer": each.answer, "comment": each.comment}
        texts |= {"from": ", ".join(each.documents)}
        yield f"  {each.time}  {_inert(each.id)}"
        yield from (f"{name:>11}  {_inert(text)}" for name, text in texts.items() if text)


def _inert(text: str) -> str:
    """Returns the start of a user's text as one line, in which nothing acts on a terminal."""
    return escaped_line(text[:_SHOWN_CHARACTERS]) + "..." * (len(text) > _SHOWN_CHARACTERS)
