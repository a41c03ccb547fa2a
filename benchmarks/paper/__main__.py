"""Runs the protocol of Su et al.'s Parametric RAG, and prints its table. Run it again to resume."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks.paper.datasets import dataset_of
from benchmarks.paper.methods import METHODS
from benchmarks.paper.report import report
from benchmarks.paper.run import Run
from lorakiln import LorakilnError
from lorakiln.schemas.asking import require_positive
from lorakiln.schemas.settings import parse_assignments


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.paper", description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, help="the benchmarks' questions")
    parser.add_argument("--work", type=Path, required=True, help="a folder for stores and results")
    parser.add_argument("--limit", type=int, default=300, help="ask each file's first so many")
    parser.add_argument("--corpus", nargs="+", help="search this, and not the file's paragraphs")
    parser.add_argument("--base", help="the base model's name or folder")
    parser.add_argument("--augmenter", help="the model that writes rewrites and pairs")
    parser.add_argument("--endpoint", help="an OpenAI-compatible server that has the augmenter")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS, metavar="METHOD")
    given = parser.parse_args(arguments)
    require_positive("--limit", given.limit)
    if len({file.stem for file in given.files}) < len(given.files):
        parser.error("files of one name would share a folder; run each with a --work of its own")
    models = {
        "base.model": given.base,
        "augment.model": given.augmenter,
        "augment.endpoint": given.endpoint,
    }
    settings = {key: value for key, value in models.items() if value}
    settings |= parse_assignments(given.set)

    # All files and settings are checked before any time is spent.
    runs = [Run(file, given.work, given.limit, given.corpus, settings) for file in given.files]
    pooled = []
    for run in runs:
        results = run.complete([method for method in METHODS if method in given.methods])
        report(run.describe(), results, dataset_of(run.file).published)
        pooled += results
    if len(runs) > 1:
        report("All files together.", pooled, {})


if __name__ == "__main__":
    try:
        main()
    except LorakilnError as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_status)
