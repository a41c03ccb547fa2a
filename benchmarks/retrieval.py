"""Recall of each retriever, and how long it takes. Each corpus is only indexed, not trained."""

import argparse
import time
from pathlib import Path

import lorakiln
from benchmarks.tables import header, row
from lorakiln.answering.snapshot import SnapshotView
from lorakiln.corpus.questions import read_questions
from lorakiln.evaluation.summary import retrieval

RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
WAYS = {name: {"ask.retriever": name} for name in ("dense", "bm25", "hybrid")}
WAYS["hybrid, reranked"] = {"ask.retriever": "hybrid", "ask.reranker": RERANKER}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="a folder for the stores")
    parser.add_argument(
        "sets",
        nargs="+",
        type=Path,
        help="folders with corpus.jsonl and questions.jsonl, or benchmark files that hold both",
    )
    arguments = parser.parse_args()
    header("recall at 1 / at 3, and ms a question", "passages", *WAYS)
    for path in arguments.sets:
        corpus, asked = (
            path / n if path.is_dir() else path for n in ("corpus.jsonl", "questions.jsonl")
        )
        store, questions = arguments.work / path.stem, read_questions(asked)
        report, cells = lorakiln.bake(corpus, store, max_passages=0, progress=False), []
        for config in WAYS.values():
            retriever = SnapshotView(store, config=config).retriever
            retriever.find("Ready?", 3)
            started = time.perf_counter()
            found = retrieval(questions, [retriever.find(q.text, 3).hits for q in questions])
            each = 1000 * (time.perf_counter() - started) / len(questions)
            cells.append(f"{found.recall_at_1.mean:.1f} / {found.recall_at_k.mean:.1f}, {each:.0f}")
        row(path.stem, f"{report.passages.total:,}", *cells)


if __name__ == "__main__":
    main()
