"""Prints the table, with the published figures beside ours, and the paired tests."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from benchmarks.paper.datasets import PUBLISHED_BASES, Published
from benchmarks.paper.methods import Result
from benchmarks.tables import gap, header, row, score
from lorakiln.evaluation.statistics import difference
from lorakiln.evaluation.summary import percent

_MEASURES = ("f1", "contains")
_COMPARED = [
    *(("adapters", other) for other in ("rag", "da-rag", "closed-book", "wrong-adapters")),
    *(("adapters-with-text", other) for other in ("rag", "adapters")),
    *((method, "rag") for method in ("da-rag", "flare", "dragin", "reader")),
    ("rag", "closed-book"),
    ("auto", "adapters-with-text"),
    ("auto", "reader"),
]


def report(title: str, results: Sequence[Result], published: Published) -> None:
    """Takes results in which each method has the same questions, in the same order."""
    by_method: dict[str, list[Result]] = defaultdict(list)
    for result in results:
        by_method[result.method].append(result)

    print(f"\n{title}")
    bases = PUBLISHED_BASES if published else ()
    theirs = (f"published F1, {base}" for base in bases)
    header("method", "F1", "contains", "declined", "prompt tokens", "seconds", *theirs)
    for method, own in by_method.items():
        tokens, seconds = fmean(r.prompt_tokens for r in own), fmean(r.seconds for r in own)
        scores = (score(own, measure) for measure in _MEASURES)
        figures = map(str, published.get(method, ["-"] * len(bases)))
        declined = f"{fmean(r.declined for r in own):.0%}"
        row(method, *scores, declined, f"{tokens:.0f}", f"{seconds:.2f}", *figures)
    if too_long := sum(result.too_long for result in results):
        print(f"\n{too_long} prompts were too long for the model, and count as wrong.")
    if published:
        print("\nThe published runs search all of Wikipedia, with other prompts: compare the gaps.")

    if pairs := [pair for pair in _COMPARED if by_method.keys() >= set(pair)]:
        header("paired difference", "F1", "p", "contains", "p")
    for method, baseline in pairs:
        ours, other = by_method[method], by_method[baseline]
        gaps = (difference(percent(ours, each), percent(other, each)) for each in _MEASURES)
        row(f"{method} - {baseline}", *(f"{gap(each)} | {each.p_value:.3f}" for each in gaps))
