"""Bakes a corpus with each recipe, and compares their cost and their answers with the default's.

A store that is already in the work folder is reused, with the time that its bake took.
"""

import argparse
import shutil
from pathlib import Path
from statistics import fmean

import lorakiln
from benchmarks.plot import Point, scatter
from benchmarks.tables import gap, header, row, score
from lorakiln.answering.snapshot import SnapshotView
from lorakiln.evaluation.statistics import estimate
from lorakiln.evaluation.summary import compare, percent

SENTENCES = {
    "augment": {"method": "sentences", "questions": 16, "temperature": 1, "probes": 0},
    "train": {"rank": 2, "passes": 7, "max_rounds": 1},
}
"""Any question about each sentence, and about 100 steps."""
RECIPES = {
    "default": ("laptop", {}),
    "2 passes": ("laptop", {"train.passes": 2, "train.max_rounds": 1}),
    "2 questions a span": ("laptop", {"augment.span_questions": 2}),
    "sentences": ("laptop", SENTENCES),
    "paper": ("paper", {}),
}


def baked(corpus: str, work: Path, name: str) -> tuple[float, float]:
    """The seconds a passage of augmenting and of training."""
    preset, config = RECIPES[name]
    borrows = config and all(key.startswith("train.") for key in config)
    if borrows and not (work / name).exists():
        shutil.copytree(work / "default/augmentations", work / name / "augmentations")
    lorakiln.bake(corpus, work / name, config, preset=preset)
    store = SnapshotView(work / name).store
    *_, first = store.runs.read(store.runs.names())
    count = first.stages["train"].tasks
    augment = (
        baked(corpus, work, "default")[0] if borrows else first.stages["augment"].seconds / count
    )
    return augment, first.stages["train"].seconds / count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("questions")
    parser.add_argument("work", type=Path)
    parser.add_argument("--plot", type=Path, help="an SVG file of F1 against seconds")
    arguments, points = parser.parse_args(), []
    header("recipe", "steps", "augmenting", "training", "F1", "contains", "default's F1 above")
    for name in RECIPES:
        seconds = baked(arguments.corpus, arguments.work, name)
        view = SnapshotView(store := arguments.work / name)
        steps = fmean(each.adapter.fit.steps for each in view.catalog.rows() if each.adapter)
        answers = lorakiln.evaluate(arguments.questions, store, ["parametric"]).predictions
        if name == "default":
            default_answers = answers
        above = gap(compare(default_answers, answers).f1)
        cost = (f"{steps:.0f}", *(f"{each:.1f}" for each in seconds))
        row(name, *cost, score(answers), score(answers, "contains"), above)
        points.append(Point(name, sum(seconds), estimate(percent(answers, "f1"))))
    if arguments.plot:
        arguments.plot.write_text(scatter(points, "seconds to bake a passage", "F1"))


if __name__ == "__main__":
    main()
