"""Prints the table of docs/performance.md.

`baking` and `starting` need git's history. `--only training paper` needs no Ray, FAISS or Arrow.
"""

import argparse
import json
import tempfile
from pathlib import Path

from benchmarks.speed import training
from benchmarks.speed.timing import hardware
from lorakiln.models.hardware import best_device, compute_dtype
from lorakiln.models.hub import find_model
from lorakiln.schemas.records import Augmentation
from lorakiln.schemas.settings import DEFAULT_PRESET, resolve

DATA = Path(__file__).parents[1] / "data"
CORPUS = DATA / "invented/corpus.jsonl"
PARTS = ("training", "baking", "paper", "augmenting", "starting")
PRESETS = (DEFAULT_PRESET, "teacher")


def main() -> None:
    given, config = _arguments(), resolve(None, None, None)
    samples = training.samples(DATA / "augmentations.jsonl")
    print(f"{hardware()}, {compute_dtype('auto', best_device())}\n")
    print("| | lorakiln | against | ratio |\n| --- | --- | --- | --- |", flush=True)
    if "training" in given.only:
        for preset in given.presets:
            training.against_peers(preset, samples, given.peers, given.rounds, given.precision)
    if "baking" in given.only:
        from benchmarks.speed import baking

        given.work.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(dir=given.work))
        if DEFAULT_PRESET in given.presets:
            baking.default_recipe(given.corpus, given.questions, folder / "default")
        if "teacher" in given.presets:
            pairs = given.pairs or _as_pairs_file(samples, folder / "pairs.jsonl")
            baking.teacher(given.corpus, given.questions, pairs, folder / "teacher")
    if "paper" in given.only:
        training.against_the_paper(find_model(config.base).folder, samples)
    if "augmenting" in given.only:
        from benchmarks.speed.augmenting import against_generate

        against_generate(find_model(config.augment).folder, config, samples, given.rounds)
    if "starting" in given.only:
        from benchmarks.speed.starting import one_row_refresh

        one_row_refresh(given.rounds)


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", choices=PARTS, default=PARTS)
    add("--presets", nargs="+", choices=PRESETS, default=PRESETS)
    add("--rounds", type=int, default=3, help="`baking` and `paper` have their own")
    add("--peers", nargs="*", choices=training.PEERS, default=[], help="for `training`")
    add("--precision", default="auto", help="for `training`")
    add("--corpus", type=Path, default=CORPUS, help="for `baking`")
    add("--questions", type=Path, default=DATA / "invented/questions.jsonl", help="on that corpus")
    add("--pairs", type=Path, help="a teacher's, for all of that corpus")
    add("--work", type=Path, default=Path(".demo/bench"), help="for the stores of `baking`")
    given = parser.parse_args()
    bakes_teacher = "baking" in given.only and "teacher" in given.presets
    if bakes_teacher and given.corpus != CORPUS and not given.pairs:
        parser.error(f"--corpus needs --pairs, or else --presets {DEFAULT_PRESET}")
    if given.peers and best_device().type != "cpu":
        parser.error("the peers run on the CPU, so hide the GPU or give no --peers")
    return given


def _as_pairs_file(samples: list[Augmentation], file: Path) -> Path:
    """Writes the samples' pairs as a teacher's, for the default corpus, which has their texts."""
    ids = {row["text"]: row["id"] for row in map(json.loads, CORPUS.read_text().splitlines())}
    rows = [
        {"document": ids[each.text], "question": pair.question, "answer": pair.answer}
        for each in samples
        for pair in each.pairs
    ]
    file.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return file


if __name__ == "__main__":
    main()
