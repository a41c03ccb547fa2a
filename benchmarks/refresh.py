"""Counts the passages that a refresh retrains, beside two plainer ways to cut. Loads no model.

python -m benchmarks.refresh OLD NEW
"""

import random
import sys
from collections.abc import Iterable
from pathlib import Path
from statistics import fmean

from lorakiln.corpus.chunking import passages
from lorakiln.corpus.scan import scan
from lorakiln.schemas.records import Document
from lorakiln.schemas.settings import resolve
from lorakiln.text.sentences import sentence_starts

CONFIG = resolve("laptop", None, None)
INSERTIONS = 500
SENTENCE = "The quay at Varnholt was rebuilt in stone after the second flood. "


def cut(folder: Path) -> dict[str, list[str]]:
    """Each document's text keys."""
    with scan([folder], CONFIG.chunking, CONFIG.source) as corpus:
        return {id: [p.key for p in corpus.spool.passages([id])] for id in corpus.documents}


def windows(texts: Iterable[str]) -> set[str]:
    size, split = CONFIG.chunking.words, (text.split() for text in texts)
    return {" ".join(w[i : i + size]) for w in split for i in range(0, len(w), size)}


def keys(text: str) -> set[str]:
    return {p.key for p in passages(Document("id", "", text, "", ""), CONFIG.chunking)}


def main(old: Path, new: Path) -> None:
    before, after = cut(old), cut(new)
    old_texts = [(old / id).read_text() for id in before]
    new_texts = {id: (new / id).read_text() for id in after}
    known, wanted = ({key for each in c.values() for key in each} for c in (before, after))
    touched = {key for id, text in new_texts.items() if text not in old_texts for key in after[id]}
    fixed = windows(new_texts.values())
    print(f"lorakiln       {len(wanted - known)} of {len(wanted)}")
    print(f"fixed windows  {len(fixed - windows(old_texts))} of {len(fixed)}")
    print(f"whole files    {len(touched)} of {len(wanted)}")

    # Without headings or paragraphs, so that only the sentences' hashes hold the cuts in place.
    dice, words = random.Random(0), " ".join(new_texts.values()).split()
    ours, theirs, sizes = [], [], []
    for _ in range(INSERTIONS):
        start = dice.randrange(len(words) - 5000)
        text = " ".join(words[start : start + 5000])
        at = dice.choice(list(sentence_starts(text)))
        edited = text[:at] + SENTENCE + text[at:]
        sizes.append(len(unedited := keys(text)))
        ours.append(len(keys(edited) - unedited))
        theirs.append(len(windows([edited]) - windows([text])))
    print(
        f"one sentence into {fmean(sizes):.0f} passages retrains {fmean(ours):.2f} on average and "
        f"at most {max(ours)}; with fixed windows {fmean(theirs):.1f}"
    )


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
