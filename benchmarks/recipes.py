"""Bakes a corpus with each recipe, and compares their cost and their answers with the default's.

A store that is already in the work folder is reused, with the time that its bake took.
"""

import argparse
from pathlib import Path
from statistics import fmean

import lorakiln
from benchmarks.tables import gap, header, row, score
from lorakiln.evaluation.summary import compare
from lorakiln.serving.reader import Reader

DENSE = {
    "augment": {"method": "sentences", "questions": 16, "temperature": 1, "probes": 0},
    "train": {"rank": 2, "passes": 7, "max_rounds": 1},
}
"""The ceiling on cost: any question about each sentence, and about 100 steps."""
RECIPES = {"default": ("laptop", {}), "paper": ("paper", {}), "dense": ("laptop", DENSE)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("questions")
    parser.add_argument("work", type=Path)
    arguments = parser.parse_args()
    for name, (preset, config) in RECIPES.items():
        lorakiln.bake(
            arguments.corpus, arguments.work / name, config, preset=preset, allow_retrain=True
        )

    header("recipe", "steps", "seconds", "of the default's", "F1", "contains", "default's F1 above")
    for name in RECIPES:
        reader = Reader(store := arguments.work / name)
        steps = fmean(each.adapter.fit.steps for each in reader.catalog.rows() if each.adapter)
        seconds = reader.snapshot.bake_seconds / reader.snapshot.baked
        answers = lorakiln.evaluate(arguments.questions, store, ["parametric"]).predictions
        if name == "default":
            default_answers, default_seconds = answers, seconds
        cost = (f"{steps:.0f}", f"{seconds:.1f}", f"{seconds / default_seconds:.2f}")
        above = gap(compare(default_answers, answers).f1)
        row(name, *cost, score(answers), score(answers, "contains"), above)


if __name__ == "__main__":
    main()
