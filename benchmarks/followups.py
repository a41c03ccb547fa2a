"""Compares the rewriting of follow-ups with people's, on a year of TREC CAsT's conversations."""

import argparse
import json
from collections import Counter
from pathlib import Path

from benchmarks.tables import header, row
from lorakiln.queries.followups import standalone
from lorakiln.schemas.asking import Message
from lorakiln.text.english import stems


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("topics", type=Path, help="the conversations, as JSON")
    parser.add_argument("resolved", type=Path, help="people's rewritings, as TSV")
    arguments = parser.parse_args()
    lines = arguments.resolved.read_text("utf-8").splitlines()
    resolved, counts = dict(line.split("\t") for line in lines), Counter()
    for topic in json.loads(arguments.topics.read_text("utf-8")):
        history = []
        for turn in topic["turn"]:
            asked = turn["raw_utterance"].strip()
            ours, theirs = (
                standalone(asked, history),
                resolved[f"{topic['number']}_{turn['number']}"],
            )
            added, wanted = stems(ours) - stems(asked), stems(theirs) - stems(asked)
            overlap = "the same" if added == wanted else "partly" if added & wanted else "otherwise"
            counts[bool(wanted), overlap if ours != asked else "left"] += 1
            history.append(Message("user", asked))
    header("people", *(outcomes := ("the same", "partly", "otherwise", "left")))
    for name, is_rewritten in (("added words", True), ("added none", False)):
        row(name, *(str(counts[is_rewritten, outcome]) for outcome in outcomes))


if __name__ == "__main__":
    main()
