"""Times `lorakiln bake` as it adds one row to a store of 2,000, in this tree and at a commit.

It needs git's history. The row is first only indexed, and then trained too.
"""

import argparse
import compileall
import json
import os
import random
import shutil
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil

from benchmarks.speed.history import ROOT, checked_out

EARLIER = "a71437d"
ROWS = 2000
NEW_ROW = (
    "The Karsholm lighthouse was built in 1874 by Ingrid Valle. Its lamp is 41 metres above the "
    "sea, and flashes twice every ten seconds. The ferry from Torvik calls there on Fridays."
)
CASES = {"indexed": 0, "trained": 1}
"""How many passages each trains."""


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float
    """The peak of all processes together, with shared pages counted once."""


def one_row_refresh(rounds: int, commit: str = EARLIER) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        trees = {"ours": ROOT, commit: checked_out(commit, folder / "source")}
        for tree in trees.values():
            compileall.compile_dir(tree / "lorakiln", quiet=1)  # as an installed package is
        prepare(trees[commit], folder)
        for case, passages in CASES.items():
            costs: dict[str, list[Cost]] = {side: [] for side in trees}
            for turn in range(rounds):
                for side in sorted(trees, reverse=bool(turn % 2)):
                    costs[side].append(refresh(trees[side], folder, passages))
            for n, unit in enumerate(("s", "CPU s", "peak MB")):
                ours, theirs = (median(cost[n] for cost in costs[side]) for side in trees)
                figures = f"{ours:,.1f} | {theirs:,.1f} ({commit}) | **{ours / theirs:.2f}**"
                print(f"| one more row, {case}: {unit} | {figures} |", flush=True)


def prepare(tree: Path, folder: Path) -> None:
    """Indexes the rows, and then adds one to their file. The others are never to be trained."""
    dice, words = random.Random(0), NEW_ROW.split()
    texts = [" ".join(dice.sample(words, 12)) for _ in range(ROWS)]
    rows = [json.dumps({"id": f"old-{n}", "text": text}) + "\n" for n, text in enumerate(texts)]
    (folder / "rows.jsonl").write_text("".join(rows))
    _bake(tree, folder / "rows.jsonl", folder / "indexed", 0)
    rows.append(json.dumps({"id": "new", "text": NEW_ROW}) + "\n")
    (folder / "rows.jsonl").write_text("".join(rows))


def refresh(tree: Path, folder: Path, passages: int) -> Cost:
    shutil.rmtree(folder / "store", ignore_errors=True)
    shutil.copytree(folder / "indexed", folder / "store")
    return _bake(tree, folder / "rows.jsonl", folder / "store", passages)


def _bake(tree: Path, rows: Path, store: Path, passages: int) -> Cost:
    command = [sys.executable, "-m", "lorakiln", "bake", str(rows), "--store", str(store), "--json"]
    command += ["--max-passages", str(passages), "--never-bake", "*old-*"]
    environment = os.environ | {"PYTHONPATH": str(tree)}
    with tempfile.TemporaryFile() as output:
        cost = _measured(psutil.Popen(command, cwd=tree, env=environment, stdout=output))
        output.seek(0)
        report = json.load(output)
    if not report.get("committed") or report["passages"]["trained"] != passages:
        raise SystemExit(f"the bake in {tree} didn't do what is to be timed: {report}")
    return cost


def _measured(command: psutil.Popen) -> Cost:
    """Watches the command's processes. Ray's are killed, so no parent learns their CPU time."""
    started, weighed, peak = time.monotonic(), 0.0, 0
    cpu_seconds: dict[psutil.Process, float] = {}
    while command.poll() is None:
        with suppress(psutil.Error):
            processes = [command, *command.children(recursive=True)]
            cpu_seconds |= {each: sum(each.cpu_times()[:2]) for each in processes}
            if time.monotonic() - weighed > 1:  # which takes a while
                peak = max(peak, sum(each.memory_full_info().pss for each in processes))
                weighed = time.monotonic()
        time.sleep(0.1)
    return Cost(time.monotonic() - started, sum(cpu_seconds.values()), peak / 1e6)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--commit", default=EARLIER)
    given = parser.parse_args()
    one_row_refresh(given.rounds, given.commit)
