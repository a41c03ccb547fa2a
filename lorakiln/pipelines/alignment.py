"""Estimates how far passages bear out their pairs, since an adapter learns nonsense as well.

It compares words and loads no model, so it tells a bad set of pairs, and not one bad pair.
"""

from collections.abc import Iterable, Iterator
from statistics import fmean

from lorakiln.schemas.records import NOT_STATED, Augmentation
from lorakiln.text.english import stems
from lorakiln.text.segments import segments

HELD = 0.5
"""A passage holds an answer if it has this share of the answer's words."""
_VERDICTS = stems(f"Yes. No. {NOT_STATED}")
"""Words can't bear these out, so a pair that says no more is left out."""


def alignment(augmentations: Iterable[Augmentation]) -> float:
    """Returns 1 if each question points to its answer's segment, and 0 if only by chance."""
    scores = [score for each in augmentations for score in _scores(each)]
    return max(0, fmean(scores)) if scores else 0


def _scores(augmentation: Augmentation) -> Iterator[float]:
    text, title = augmentation.text, stems(augmentation.title)
    places = [stems(segment.of(text)) for segment in segments(text)]
    for pair in (*augmentation.pairs, *augmentation.probes):
        if said := stems(pair.answer) - _VERDICTS:
            asked = stems(pair.question)
            sought = asked - said - title or asked & title  # the title fits every segment
            yield _score(sought, said - asked or said, places)


def _score(asked: set[str], said: set[str], places: list[set[str]]) -> float:
    """Compares the question's words in the answer's segment with those in each other segment.

    More count 1 and fewer count -1, which cancel out over questions that ask for something else.
    """
    known = set[str]().union(*places)
    if not asked or len(said & known) < HELD * len(said):
        return 0
    most = max(len(said & place) for place in places)
    own = [len(asked & place) for place in places if len(said & place) == most]
    others = [len(asked & place) for place in places if len(said & place) < most]
    if not others:
        return len(asked & known) / len(asked)
    return fmean((ours > theirs) - (ours < theirs) for ours in own for theirs in others)
