"""Whole bakes of the same passages, by this tree and by a release, and the F1 of both stores."""

import io
import json
import math
import os
import subprocess
import sys
import tarfile
from pathlib import Path
from typing import Any

import lorakiln
from benchmarks.speed.timing import report
from lorakiln.evaluation.statistics import estimate

ROOT = Path(__file__).parents[2]
RELEASE = "6db8d4d"


def against_the_release(corpus: str, questions: str, folder: Path, preset: str) -> None:
    """Each bakes half the corpus at a time, in the order ABBA, so that a drift hits both."""
    command = ["git", "archive", RELEASE, "lorakiln"]
    archive = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder / "source", filter="data")
    trees = {"ours": ROOT, RELEASE: folder / "source"}
    total = lorakiln.bake(corpus, folder / "ours", dry_run=True).passages.trained
    seconds = {(side, stage): 0.0 for side in trees for stage in ("augment", "train")}
    for side in ("ours", RELEASE, RELEASE, "ours"):
        baked = _bake(trees[side], corpus, folder / side, math.ceil(total / 2), preset)
        for stage in ("augment", "train"):
            seconds[side, stage] += baked["seconds"][stage] / total
    for what, stages in (
        ("augmenting", ["augment"]),
        ("training", ["train"]),
        ("both", ["augment", "train"]),
    ):
        ours, theirs = (sum(seconds[side, stage] for stage in stages) for side in trees)
        figures = (f"{ours:.1f}", f"{theirs:.1f} ({RELEASE})", f"{theirs / ours:.2f}x")
        report(f"a bake, seconds a passage: {what}", *figures)
    ours, theirs = (_f1s(questions, folder / side) for side in trees)
    gains = [mine - other for mine, other in zip(ours, theirs, strict=True)]
    report("its F1 in `parametric`, and the difference", *map(_interval, (ours, theirs, gains)))


def _bake(tree: Path, corpus: str, store: Path, passages: int, preset: str) -> dict[str, Any]:
    arguments = [Path(corpus).resolve(), "--store", store.resolve(), "--max-passages", passages]
    arguments += ["--preset", preset]
    command = [sys.executable, "-m", "lorakiln", "bake", "--json", *map(str, arguments)]
    environment = os.environ | {"PYTHONPATH": str(tree.resolve())}
    run = subprocess.run(command, cwd=tree, env=environment, stdout=subprocess.PIPE, check=True)
    return json.loads(run.stdout)


def _f1s(questions: str, store: Path) -> list[float]:
    found = lorakiln.evaluate(questions, store, ["parametric"], progress=False)
    return [100 * each.f1 for each in sorted(found.predictions, key=lambda each: each.id)]


def _interval(values: list[float]) -> str:
    found = estimate(values)
    return f"{found.mean:.1f} [{found.low:.0f}, {found.high:.0f}]"
