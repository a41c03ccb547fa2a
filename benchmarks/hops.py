"""Scores the modes on questions that take two passages, or on passages that disagree.

questions FILE STORE   FILE is HotpotQA's or 2WikiMultihopQA's; it bakes the gold paragraphs
disagreement STORE     indexes data/contradictions.jsonl, and counts what `auto` reports
"""

import argparse
import json
import tempfile
from pathlib import Path
from statistics import fmean

import lorakiln
from benchmarks.tables import header, row
from lorakiln.answering.render import NEAREST
from lorakiln.corpus.questions import read_questions
from lorakiln.evaluation.metrics import score

WAYS = {
    "parametric": ("parametric", {}),
    "reader": ("reader", {}),
    "auto-one-hop": ("auto", {"ask.max_hops": 1}),
    "auto": ("auto", {}),
    "iterative": ("iterative", {}),
    "flare": ("iterative", {"ask.trigger": "flare"}),
    "dragin": ("iterative", {"ask.trigger": "dragin"}),
}
CONTRADICTIONS = Path(__file__).parent / "data" / "contradictions.jsonl"


def questions(given: argparse.Namespace, folder: Path) -> None:
    rows = [each for each in json.loads(given.file.read_text()) if each["type"] == given.type]
    (file := folder / "questions.json").write_text(json.dumps(rows[given.skip :]))
    gold = {
        id: text.split("\n", 1)
        for question in read_questions(file)
        for id, text in zip(question.documents, question.texts, strict=True)
    }
    _bake(gold, folder, given.store, 0 if given.unbaked else None)
    header(f"{len(rows[given.skip :])} questions", "contain the answer", "F1", "supported")
    for name in given.only:
        mode, config = WAYS[name]
        found = lorakiln.evaluate(file, given.store, [mode], config=config, progress=False)
        # A reply in doubt quotes a whole sentence, which may contain the answer by luck.
        answers = [(p, p.contains and not p.answer.startswith(NEAREST)) for p in found.predictions]
        shares = zip(*((has_it, p.f1, p.supported) for p, has_it in answers), strict=True)
        row(name, *(f"{100 * fmean(each):.1f}" for each in shares))
        if given.verbose:
            for question, (said, has_it) in zip(found.questions, answers, strict=True):
                print(int(has_it), question.text, question.answers, repr(said.answer))


def disagreement(given: argparse.Namespace, folder: Path) -> None:
    rows = list(map(json.loads, CONTRADICTIONS.read_text().splitlines()))
    texts = {
        f"{n}/{m}": [r["title"], t] for n, r in enumerate(rows) for m, t in enumerate(r["texts"])
    }
    _bake(texts, folder, given.store, 0)
    engine, reported = lorakiln.Engine(given.store), 0
    for each in rows:
        found = engine.ask(each["question"])
        has_both = all(score(found.answer, [answer]).contains for answer in each["answers"])
        reported += found.disagreement and has_both
        print(each["question"], found.answer)
    print(f"Both answers were reported for {reported} of {len(rows)}.")


def _bake(documents: dict[str, list[str]], folder: Path, store: str, most: int | None) -> None:
    rows = ({"id": id, "title": title, "text": text} for id, (title, text) in documents.items())
    (corpus := folder / "corpus.jsonl").write_text("\n".join(map(json.dumps, rows)))
    lorakiln.bake(corpus, store, max_passages=most)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(required=True)
    (hops := commands.add_parser("questions")).set_defaults(run=questions)
    hops.add_argument("file", type=Path)
    hops.add_argument("store")
    hops.add_argument("--type", default="compositional", help="bridge, for HotpotQA")
    hops.add_argument("--skip", type=int, default=0, help="leave out so many first questions")
    hops.add_argument("--unbaked", action="store_true", help="only index the paragraphs")
    hops.add_argument("--only", nargs="+", choices=WAYS, default=WAYS)
    hops.add_argument("--verbose", action="store_true", help="print every answer")
    (rivals := commands.add_parser("disagreement")).set_defaults(run=disagreement)
    rivals.add_argument("store")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        arguments.run(arguments, Path(temporary))
