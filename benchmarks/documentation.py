"""Says how often answers on documentation are right, and how far `supported` can be trusted.

A reply is right if it has one of the row's `answers`, or with `"all": true` each of them. A "Yes"
or "No" there must be its first word. A row without answers must not get a supported one.
"""

import argparse
import json
import unicodedata
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import lorakiln
from benchmarks.tables import count, header, row
from lorakiln.evaluation.metrics import score
from lorakiln.schemas.asking import Mode
from lorakiln.schemas.settings import parse_assignments
from lorakiln.text.english import locate
from lorakiln.text.sentences import words

VERDICTS = ("Yes", "No")


@dataclass(frozen=True)
class Graded:
    question: str
    answers: list[str]
    answer: str
    supported: bool
    confidence: float
    is_right: bool
    f1: float
    top_passage_f1: float

    @property
    def is_yes_or_no(self) -> bool:
        return any(each in VERDICTS for each in self.answers)


def graded(engine: lorakiln.Engine, asked: dict[str, Any], mode: Mode) -> Graded:
    said, answers = engine.ask(question := asked["question"], mode), asked.get("answers", [])
    text = unicodedata.normalize("NFKC", said.answer)  # as `locate` does to what it seeks
    verdicts = [each.lower() for each in answers if each in VERDICTS]
    found = [bool(locate(each, text)) for each in answers if each not in VERDICTS]
    if verdicts and said.supported:
        is_right = words(said.answer)[:1] == verdicts
    else:
        is_right = any(found) and (all(found) or not asked.get("all"))
    top = engine.search(question, 1).sources[0].text
    f1, top_f1 = (score(each, answers).f1 if answers else 0 for each in (said.answer, top))
    return Graded(
        question, answers, said.answer, said.supported, said.confidence, is_right, f1, top_f1
    )


def report(replies: list[Graded]) -> None:
    answerable = [each for each in replies if each.answers]
    header("measure", "result")
    row("right and supported", count(r.is_right and r.supported for r in answerable))
    row("right, given or shown", count(r.is_right for r in answerable))
    row("supported answers that are right", count(r.is_right for r in replies if r.supported))
    row("wrong and supported", count(r.supported and not r.is_right for r in replies))
    verdicts = (r.is_right and r.supported for r in replies if r.is_yes_or_no)
    row("yes or no: the right word first", count(verdicts))
    row("F1", f"{100 * fmean(each.f1 for each in answerable):.1f}")
    row("F1 of the top passage", f"{100 * fmean(each.top_passage_f1 for each in answerable):.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("questions", type=Path, help="JSON Lines")
    parser.add_argument("store")
    parser.add_argument("--mode", default="auto")
    parser.add_argument("--set", action="append", default=[], metavar="ask.KEY=VALUE")
    parser.add_argument("--skip", type=int, default=0, metavar="N", help="leave out the first N")
    parser.add_argument("--out", type=Path, help="write every answer as JSON Lines")
    given = parser.parse_args()
    engine = lorakiln.Engine(given.store, config=parse_assignments(given.set))
    rows = given.questions.read_text(encoding="utf-8").splitlines()[given.skip :]
    replies = [graded(engine, json.loads(each), given.mode) for each in rows]
    if given.out:
        given.out.write_text("".join(json.dumps(asdict(each)) + "\n" for each in replies))
    report(replies)


if __name__ == "__main__":
    main()
