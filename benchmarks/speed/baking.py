"""Whole bakes of the same passages, by this tree and by earlier commits, and the stores' F1."""

import json
import math
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import lorakiln
from benchmarks.speed.history import ROOT, checked_out
from benchmarks.speed.timing import report
from lorakiln.evaluation.statistics import estimate
from lorakiln.schemas.settings import DEFAULT_PRESET

RELEASE = "6db8d4d"
UNTUNED_TEACHER = "a71437d"


def default_recipe(corpus: Path, questions: Path, folder: Path) -> None:
    """Compares today's default preset with the release's."""
    rows = {"augmenting": ["augment"], "training": ["train"], "both": ["augment", "train"]}
    _compare(DEFAULT_PRESET, RELEASE, rows, corpus, questions, folder, [])


def teacher(corpus: Path, questions: Path, pairs: Path, folder: Path) -> None:
    """Compares `teacher` on imported pairs, so that nothing is augmented."""
    options = ["--preset", "teacher", "--augmentations", pairs.resolve()]
    _compare(
        "teacher", UNTUNED_TEACHER, {"training": ["train"]}, corpus, questions, folder, options
    )


def _compare(
    preset: str,
    commit: str,
    rows: dict[str, list[str]],
    corpus: Path,
    questions: Path,
    folder: Path,
    options: list[str | Path],
) -> None:
    """Each side bakes half the corpus at a time, in the order ABBA, so that a drift hits both."""
    trees = {"ours": ROOT, commit: checked_out(commit, folder / "source")}
    total = lorakiln.bake(corpus, folder / "ours", dry_run=True).passages.trained
    half = ["--max-passages", str(math.ceil(total / 2))]
    spent: dict[str, Counter[str]] = {side: Counter() for side in trees}
    for side, limit in (("ours", half), (commit, half), (commit, []), ("ours", [])):
        arguments = [corpus.resolve(), "--store", (folder / side).resolve(), *options, *limit]
        baked = _bake(trees[side], arguments)
        spent[side].update(baked["seconds"])
    for what, stages in rows.items():
        ours, theirs = (sum(spent[side][stage] for stage in stages) / total for side in trees)
        figures = (f"{ours:.1f}", f"{theirs:.1f} ({commit})", f"{theirs / ours:.2f}x")
        report(f"`{preset}`, s to bake a passage: {what}", *figures)
    ours, theirs = (_f1s(questions, folder / side) for side in trees)
    gains = [mine - other for mine, other in zip(ours, theirs, strict=True)]
    what = f"`{preset}`, F1 in `parametric`, and the paired difference"
    report(what, *map(_interval, (ours, theirs, gains)))


def _bake(tree: Path, arguments: list[str | Path]) -> dict[str, dict[str, float]]:
    command = [sys.executable, "-m", "lorakiln", "bake", "--json", *arguments]
    environment = os.environ | {"PYTHONPATH": str(tree.resolve())}
    run = subprocess.run(command, cwd=tree, env=environment, stdout=subprocess.PIPE, check=True)
    baked = json.loads(run.stdout)
    if baked["passages"]["failed"]:
        raise SystemExit(f"the bake in {tree} left passages in quarantine: {baked['problems']}")
    return baked


def _f1s(questions: Path, store: Path) -> list[float]:
    found = lorakiln.evaluate(questions, store, ["parametric"], progress=False)
    return [100 * each.f1 for each in sorted(found.predictions, key=lambda each: each.id)]


def _interval(values: list[float]) -> str:
    found = estimate(values)
    return f"{found.mean:.1f} [{found.low:.0f}, {found.high:.0f}]"
