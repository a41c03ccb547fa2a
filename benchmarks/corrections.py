"""Applies corrections to a store, and asks them, their rewordings, and other questions.

Rows have `question`, `answer`, `rephrased` (one or several), and `unrelated` or `others`.
Only the first two are given to the store. Answers are decoded freely.
"""

import argparse
import json
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import median

import lorakiln
from benchmarks.tables import header, row
from lorakiln.answering.engine import candidates
from lorakiln.answering.request import AskRequest, Query
from lorakiln.formats.text import normalized

ONE_BY_ONE = 5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("edits", type=Path)
    parser.add_argument("store", help="it gains the corrections")
    parser.add_argument("--skip", type=int, default=0, help="score only the rows after these")
    given = parser.parse_args()
    edits = list(map(json.loads, given.edits.read_text().splitlines()))
    with tempfile.TemporaryDirectory() as folder:
        pairs = [{name: each[name] for name in ("question", "answer")} for each in edits]
        (file := Path(folder) / "e.jsonl").write_text(
            "\n".join(map(json.dumps, pairs[:-ONE_BY_ONE]))
        )
        together = lorakiln.correct_from(file, given.store)
    alone = [lorakiln.correct(**each, store=given.store).seconds for each in pairs[-ONE_BY_ONE:]]
    print(
        f"{together.trained} trained in {together.seconds:.0f} s; one more in {median(alone):.1f} s"
    )

    asked = defaultdict(list)
    for each in edits[given.skip :]:
        for kind in ("question", "rephrased", "unrelated", "others"):
            texts = [each[kind]] if isinstance(each.get(kind), str) else each.get(kind, [])
            for n, text in enumerate(texts):
                asked[f"{kind} {n + 1}" if texts[1:] else kind].append((text, each["answer"]))
    view = lorakiln.Engine(given.store).view
    header("asked", "questions", "a correction answers", "with the row's answer", "by its adapter")
    for kind, cases in asked.items():
        # Where the matcher finds no correction, the store answers exactly as it did before.
        queries = [(view.retrieve(Query.of(AskRequest(q), view.settings)), a) for q, a in cases]
        matched = [(query, normalized(answer)) for query, answer in queries if query.correction]
        results = candidates(view, "auto", [query for query, _ in matched])
        right = [r for r, (_, answer) in zip(results, matched, strict=True) if r.text == answer]
        counts = len(matched), len(right), sum(each.uses[0].route == "adapter" for each in right)
        row(kind, str(len(cases)), *(f"{count / len(cases):.3f}" for count in counts))


if __name__ == "__main__":
    main()
