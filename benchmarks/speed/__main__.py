"""Prints the table of docs/performance.md.

`baking` needs git's history. It bakes the corpus anew, and `starting` and `answering` then use that
store, unless --store names another. `--only training paper` needs no Ray, FAISS or Arrow.
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.speed import training
from benchmarks.speed.timing import hardware
from lorakiln.models.hardware import best_device, compute_dtype
from lorakiln.models.hub import find_model
from lorakiln.schemas.settings import resolve

DATA = Path(__file__).parents[1] / "data"
PARTS = ("baking", "training", "paper", "augmenting", "starting", "answering")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", default=str(DATA / "invented/corpus.jsonl"))
    parser.add_argument("--questions", default=str(DATA / "invented/questions.jsonl"))
    parser.add_argument("--work", type=Path, default=Path(".demo/bench"), help="for new stores")
    parser.add_argument("--store")
    parser.add_argument("--preset", default="laptop", help="for `baking`")
    parser.add_argument("--precision", default="auto", help="for `training`")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--rounds", type=int, default=3)
    given, config = parser.parse_args(), resolve("laptop", None, None)
    print(f"{hardware()}, {compute_dtype('auto', best_device())}\n")
    print("| | lorakiln | against | ratio |\n| --- | --- | --- | --- |")
    if "baking" in given.only:
        from benchmarks.speed.baking import against_the_release

        given.work.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(dir=given.work))
        against_the_release(given.corpus, given.questions, folder, given.preset)
        given.store = given.store or str(folder / "ours")
    if {"starting", "answering"} & set(given.only):
        import lorakiln

        given.store = given.store or str(given.work / "store")
        lorakiln.bake(given.corpus, given.store, preset="laptop")
    samples = training.samples(DATA / "augmentations.jsonl")
    if "training" in given.only:
        training.against_peft(
            find_model(config.base).folder, samples, given.rounds, given.precision
        )
    if "paper" in given.only:
        training.against_the_paper(find_model(config.base).folder, samples)
    if "augmenting" in given.only:
        from benchmarks.speed.augmenting import against_generate

        against_generate(find_model(config.augment).folder, config, samples, given.rounds)
    if "starting" in given.only:
        from benchmarks.speed.starting import fixed_cost

        fixed_cost(given.store, given.corpus, given.rounds)
    if "answering" in given.only:
        from benchmarks.speed.answering import adapter_share, first_token, lone_answer
        from lorakiln.corpus.questions import read_questions

        questions = [question.text for question in read_questions(given.questions)]
        questions = questions[:: max(1, len(questions) // 24)]
        first_token(given.store, questions, given.rounds)
        lone_answer(given.store, questions, given.rounds)
        adapter_share(given.store, questions)


if __name__ == "__main__":
    main()
