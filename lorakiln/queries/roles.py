"""Tells apart two English questions of the same words, in which the things have other roles.

Small judges read a question much as a bag of words, and take these for rewordings.
"""

from collections.abc import Iterator
from itertools import combinations, pairwise, takewhile

from lorakiln.text.english import content_words

_OPPOSITES = [{"from", "to"}, {"from", "into"}, {"before", "after"}, {"above", "below"}]
_DIRECTIONS = {"to", "from", "into", "than", "before", "after"}
_DO = {"do", "does", "did"}
_MODALS = {"has", "have", "had", "can", "could", "may", "must", "should", "will", "would"}
_BE = {"is", "are", "was", "were"}
_AUXILIARIES = _DO | _MODALS | _BE

Role = tuple[str, str, bool]
"""Is the start of a verb, a noun, and whether that noun is the doer."""


def swap_roles(one: list[str], other: list[str]) -> bool:
    """Takes each question's words, without case."""
    one, other = ([w for w in words if w not in ("a", "an", "the")] for words in (one, other))
    roles, others = (set(_roles(_without_apostrophes(words))) for words in (one, other))
    turned = {(v, noun, not is_doer) for v, noun, is_doer in roles - others if one.count(noun) < 2}
    return bool(turned & (others - roles)) or _swap_places(one, other)


def _without_apostrophes(words: list[str]) -> list[str]:
    """Spells out "who's" and "X's manager"."""
    said: list[str] = []
    for word in words:
        if word in ("who's", "what's"):
            said += [word.removesuffix("'s"), "is"]
        elif said and said[-1].endswith("'s"):
            said[-1:] = [word, "of", said[-1].removesuffix("'s")]
        else:
            said.append(word)
    return said


def _swap_places(one: list[str], other: list[str]) -> bool:
    """Finds "from X to Y" beside "from Y to X", "to X" beside "from X", and any two exchanged."""
    shared = set(filter(_is_content, one)) & set(other)
    own, others = (
        {(before, word) for before, word in set(pairwise(a)) - set(pairwise(b)) if word in shared}
        for a, b in ((one, other), (other, one))
    )
    for before, word in own:
        for other_before, other_word in others:
            if word == other_word and {before, other_before} in _OPPOSITES:
                return True
            if before == other_before and before in _DIRECTIONS:
                return True
    return any(
        {(before, second), (later, first)} <= others and "and" not in (before, later)
        for (before, first), (later, second) in combinations(own, 2)
    )


def _roles(words: list[str]) -> Iterator[Role]:
    """Guesses generously, as a wrong guess counts only if the other question has its opposite."""
    start = next((n for n, w in enumerate(words) if w in ("who", "whom", "what", "which")), None)
    if start is None:
        return
    is_person, rest = words[start].startswith("who"), words[start + 1 :]
    head = _run(rest)
    if rest[len(head) : len(head) + 1] and (auxiliary := rest[len(head)]) in _AUXILIARIES:
        rest = rest[len(head) + 1 :]
    else:
        auxiliary = ""
    run = _run(rest)
    link, *after = rest[len(run) :] or [""]
    for noun, verb in combinations(run, 2):
        if auxiliary in _DO | _MODALS or (auxiliary in _BE and verb.endswith(("ing", "ed"))):
            yield verb[:3], noun, not (auxiliary in _BE and verb.endswith("ed"))
        if is_person and auxiliary in _DO:  # for a verb such as teach, which becomes taught
            yield "", noun, True
    for n, verb in enumerate(run[: 1 if is_person else 3] if auxiliary not in _DO else ()):
        if auxiliary not in _BE or (n == 0 and verb.endswith(("ing", "ed", "er", "or"))):
            yield from ((verb[:3], noun, False) for noun in run[n + 1 :])
            yield from ((verb[:3], noun, link == "by") for noun in _run(after) if n == len(run) - 1)
        if is_person and not auxiliary:
            yield from (("", noun, False) for noun in run[1:])


def _run(words: list[str]) -> list[str]:
    return list(takewhile(_is_content, words))


def _is_content(word: str) -> bool:
    return bool(content_words(word)) and word not in _AUXILIARIES | _DIRECTIONS
