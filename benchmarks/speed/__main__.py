"""Prints the table of docs/performance.md. It first bakes the corpus, unless the store has it.

`--only training paper` needs no Ray, FAISS or Arrow.
"""

import argparse
from pathlib import Path

from benchmarks.speed import training
from benchmarks.speed.timing import hardware
from lorakiln.models.hardware import best_device, compute_dtype
from lorakiln.models.hub import find_model
from lorakiln.schemas.settings import resolve

DATA = Path(__file__).parents[1] / "data"
PARTS = ("training", "paper", "augmenting", "starting", "answering")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", default=str(DATA / "invented/corpus.jsonl"))
    parser.add_argument("--questions", default=str(DATA / "invented/questions.jsonl"))
    parser.add_argument("--store", default=".demo/bench")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--rounds", type=int, default=3)
    given, config = parser.parse_args(), resolve(None, None, None)
    if {"starting", "answering"} & set(given.only):
        import lorakiln

        lorakiln.bake(given.corpus, given.store)

    print(f"{hardware()}, {compute_dtype('auto', best_device())}\n")
    print("| | lorakiln | against | ratio |\n| --- | --- | --- | --- |")
    samples = training.samples(DATA / "augmentations.jsonl")
    if "training" in given.only:
        training.against_peft(find_model(config.base).folder, samples, given.rounds)
    if "paper" in given.only:
        training.against_the_paper(find_model(config.base).folder, samples)
    if "augmenting" in given.only:
        from benchmarks.speed.augmenting import against_generate

        against_generate(find_model(config.augment).folder, config, samples, given.rounds)
    if "starting" in given.only:
        from benchmarks.speed.starting import fixed_cost

        fixed_cost(given.store, given.corpus, given.rounds)
    if "answering" in given.only:
        from benchmarks.speed.answering import adapter_share, first_token
        from lorakiln.corpus.questions import read_questions

        questions = [question.text for question in read_questions(given.questions)]
        questions = questions[:: max(1, len(questions) // 24)]
        first_token(given.store, questions, given.rounds)
        adapter_share(given.store, questions)


if __name__ == "__main__":
    main()
