"""F1 of `parametric` for each rule and k, from one store, and where the gold passage ranked."""

import argparse
from typing import get_args

from benchmarks.tables import gap, header, interval, row, score
from lorakiln import Engine
from lorakiln.answering.request import Query
from lorakiln.corpus.questions import read_questions
from lorakiln.evaluation.evaluate import sample
from lorakiln.evaluation.evaluator import Evaluator
from lorakiln.evaluation.summary import compare
from lorakiln.schemas.asking import DEFAULT_MAX_TOKENS, Rule
from lorakiln.schemas.scores import Prediction


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("questions")
    parser.add_argument("store")
    parser.add_argument("--rules", nargs="+", choices=get_args(Rule), default=get_args(Rule))
    parser.add_argument("--limit", type=int, help="ask a seeded sample of the questions")
    parser.add_argument("--max-tokens", type=int, default=DEFAULT_MAX_TOKENS)
    arguments = parser.parse_args()
    engine = Engine(arguments.store)
    questions = sample(read_questions(arguments.questions), arguments.limit)

    def answers(k: int, rule: Rule) -> list[Prediction]:
        evaluator = Evaluator(engine.view, questions, Query("", k, rule, arguments.max_tokens))
        return evaluator.predict("parametric")[0]

    alone = answers(1, "sum")  # one adapter is the same under every rule
    at_3 = {}
    header("rule", "k = 1", "k = 2", "k = 3", "k = 5", "k = 3 as % of k = 1")
    for rule in arguments.rules:
        by_k = {k: answers(k, rule) for k in (2, 3, 5)}
        at_3[rule] = by_k[3]
        ratio = interval(compare(by_k[3], alone).f1_ratio, 100)
        row(rule, score(alone), *map(score, by_k.values()), ratio)

    ranked = {"first": [], "second or third": []}
    for n, prediction in enumerate(at_3[arguments.rules[0]]):
        gold = [source.document in questions[n].documents for source in prediction.sources]
        if any(gold):
            ranked["first" if gold[0] else "second or third"].append(n)
    ranked = {name: numbers for name, numbers in ranked.items() if numbers}
    header("k = 3 above k = 1", *(f"gold {name} ({len(ns)})" for name, ns in ranked.items()))
    for rule, three in at_3.items():
        gaps = (compare([three[n] for n in ns], [alone[n] for n in ns]) for ns in ranked.values())
        row(rule, *(gap(each.f1) for each in gaps))


if __name__ == "__main__":
    main()
