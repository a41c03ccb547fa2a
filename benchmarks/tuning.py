"""Tunes a store's query encoder, and scores retrieval on people's questions before and after."""

import argparse
from statistics import fmean

import lorakiln
from benchmarks.tables import header, row
from lorakiln.answering.snapshot import SnapshotView
from lorakiln.corpus.questions import read_questions
from lorakiln.schemas.records import Passage, Question


def _is_gold(passage: Passage, question: Question) -> bool:
    has_answer = any(answer in passage.text for answer in question.answers)
    return has_answer and passage.document in question.documents


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("questions", help="each names its documents")
    parser.add_argument("store", help="baked with ask.retriever=dense; it gains the tuned encoder")
    parser.add_argument("--foreign", help="questions on other subjects, to see abstentions")
    given = parser.parse_args()
    questions = read_questions(given.questions)
    foreign = read_questions(given.foreign) if given.foreign else []
    before = SnapshotView(given.store).snapshot.number
    print(report := lorakiln.tune_retriever(given.store))
    header("encoder", "recall at 1: dense", "hybrid", "foreign questions found irrelevant")
    for name, number in (("untuned", before), ("tuned", report.snapshot)):
        cells = []
        for method in ("dense", "hybrid"):
            view = SnapshotView(given.store, snapshot=number, config={"ask.retriever": method})
            firsts = ((view.retriever.find(q.text, 1).hits[0], q) for q in questions)
            cells.append(f"{100 * fmean(_is_gold(hit.passage, q) for hit, q in firsts):.1f}")
        least = view.settings.min_relevance
        low = sum(view.retriever.find(q.text, 1).relevance < least for q in foreign)
        row(name, *cells, f"{low} of {len(foreign)}")


if __name__ == "__main__":
    main()
