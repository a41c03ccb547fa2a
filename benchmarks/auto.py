"""`auto` against `context`: answers, citations, and abstaining when part of the corpus is left out.

The corpus is JSON Lines whose titles are its topics. It must be baked in the store already.
"""

import argparse
import json
import logging
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

import lorakiln
from benchmarks.tables import gap, header, interval, row, score
from lorakiln.evaluation.statistics import estimate
from lorakiln.schemas.scores import Evaluation, Prediction

FOLDS = 4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("corpus", "questions", "store"):
        parser.add_argument(name, type=Path)
    arguments = parser.parse_args()
    logging.getLogger("lorakiln").setLevel(logging.ERROR)  # gold documents are missing on purpose
    _whole(lorakiln.evaluate(arguments.questions, arguments.store, ["auto", "context"]))

    rows = list(map(json.loads, arguments.corpus.read_text().splitlines()))
    topics = sorted({each["title"] for each in rows})
    folds = [{e["id"] for e in rows if e["title"] in topics[n::FOLDS]} for n in range(FOLDS)]
    cases = {"a quarter of the topics, in turn": folds}
    cases["every fourth paragraph"] = [{each["id"] for each in rows[::4]}]
    header("left out", "abstains if uncovered", "or marks as unsupported", "abstains if covered")
    for name, each in cases.items():
        uncovered: list[Prediction] = []
        covered: list[Prediction] = []
        for left_out in each:
            found = _without(left_out, rows, arguments.questions, arguments.store)
            for question, prediction in zip(found.questions, found.predictions, strict=True):
                (covered if left_out.isdisjoint(question.documents) else uncovered).append(
                    prediction
                )
        row(
            name,
            _share([p.abstained for p in uncovered]),
            _share([not p.citations for p in uncovered]),
            _share([p.abstained for p in covered]),
        )


def _whole(evaluation: Evaluation) -> None:
    header(
        *("mode", "F1", "contains", "prompt tokens", "right answers that cite the gold passage"),
        *("supported", "right if supported", "right if not"),
    )
    for mode, scores in evaluation.modes.items():
        own = [each for each in evaluation.predictions if each.mode == mode]
        row(
            mode,
            score(own),
            interval(scores.contains),
            f"{scores.prompt_tokens:.0f}",
            f"{scores.cites_gold:.1f}",
            f"{scores.supported:.0f}",
            *(_share([p.contains for p in own if bool(p.citations) == is_so]) for is_so in (1, 0)),
        )
    own = [each for each in evaluation.predictions if each.mode == "auto"]
    print(f"\nauto is {gap(evaluation.comparisons[0].f1)} F1 above context. Its questions:")
    for reason in ("baked", "retried", "failed-probes", "irrelevant"):
        share = fmean(any(source.reason == reason for source in p.sources) for p in own)
        print(f"  {share:.0%} have a source with the reason {reason}")


def _without(left_out: set[str], rows: list[dict], questions: Path, store: Path) -> Evaluation:
    with tempfile.TemporaryDirectory() as folder:
        corpus, copy = Path(folder, "corpus.jsonl"), shutil.copytree(store, Path(folder, "store"))
        corpus.write_text("\n".join(json.dumps(e) for e in rows if e["id"] not in left_out))
        lorakiln.bake(corpus, copy, max_passages=0, progress=False)
        return lorakiln.evaluate(questions, copy, ["auto"])


def _share(truths: Sequence[bool]) -> str:
    return f"{interval(estimate([100 * t for t in truths]))} of {len(truths)}" if truths else "-"


if __name__ == "__main__":
    main()
