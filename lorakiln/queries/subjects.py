"""Finds the noun phrase that a question is about, from its function words and their order."""

import re
from dataclasses import dataclass

from lorakiln.text.english import POINTERS

_ARTICLES = {"the", "a", "an", "our", "my", "your"}
_ASKING = {"what", "which", "who", "whom", "whose", "when", "where", "why", "how"}
_BE = {"is", "are", "was", "were", "what's", "who's", "where's", "when's", "how's"}
_DO = {"do", "does", "did", "can", "could", "should", "must", "will", "would", "may"}
_BEFORE_A_VERB = {"i", "we", "you", "one", "to", "who"}
_OTHERS = (
    "be been being has have had not of in on at for by with from about as into over under after "
    "before during between through per than and or but if so me us more some any all other each "
    "ever first last now today usually often still also currently exactly get please"
)
_FUNCTION_WORDS = POINTERS.union(_ARTICLES, _ASKING, _BE, _DO, _BEFORE_A_VERB, _OTHERS.split())
_COMMANDS = {"tell", "explain", "describe", "list", "name", "show", "give", "define", "summarize"}
_PREDICATE = re.compile(
    r"\w+[^e]ed|built|made|born|kept|held|known|found|sold|paid|run|sent|done|given|taken|written|"
    r"driven|led|won|lost|set|put|read|open|due|like|good|bad|better|safe|important|different|"
    r"similar|necessary|popular|available|possible|\w{3,}(?:ful|ous)"
)
"""Matches participles and common adjectives, which end a subject."""
_TOKEN = re.compile(r"`[^`]+`|-*\w(?:[\w'./+#-]*[\w+#])?|[,?]")


@dataclass(frozen=True)
class Subject:
    text: str
    is_name: bool
    is_definite: bool
    """Says whether it has an article or a capital, and so is surely a noun phrase."""


def subject_of(question: str) -> Subject | None:
    tokens = _TOKEN.findall(question.replace("\u2019", "'"))
    lowered = [token.lower() for token in tokens]
    spans = _noun_phrases(tokens, lowered)
    if not spans:
        return None
    start, end = spans[0]
    if lowered[0] in _DO and lowered[end : end + 1] == ["have"] and spans[1:]:
        start, end = spans[1]  # "Does the station have a launch?" is about the launch
    # "What is the capital of France?" and "What is France's capital?" are both about France.
    asks_for_a_part = lowered[0].startswith(("what", "who")) and not _BE.isdisjoint(lowered[:2])
    if (asks_for_a_part or lowered[0] in _COMMANDS) and lowered[end:] in ([], ["?"]):
        own = lowered[start:end]
        if "of" in own[:-1] and tokens[start + own.index("of") - 1].islower():
            return _subject(tokens[start + own.index("of") + 1 : end])
        if owners := [n for n, word in enumerate(own[:-1]) if word.endswith("'s")]:
            *before, owner = tokens[start : start + owners[-1] + 1]
            return _subject([*before, owner[:-2]])
    return _subject(tokens[start:end])


def is_function_word(word: str) -> bool:
    return word.lower() in _FUNCTION_WORDS


def is_predicate(word: str) -> bool:
    return bool(_PREDICATE.fullmatch(word))


def _noun_phrases(tokens: list[str], lowered: list[str]) -> list[tuple[int, int]]:
    """Returns the runs of content words, less the verbs and what a question word asks for."""

    def is_content(n: int) -> bool:
        if n >= len(tokens) or tokens[n] in ",?" or (n == 0 and lowered[0] in _COMMANDS):
            return False
        return lowered[n] not in _FUNCTION_WORDS or (n > 0 and tokens[n][1:].isupper())

    def words_end(n: int) -> int:
        n += lowered[n] in _ARTICLES
        n += lowered[n : n + 1] in (["first"], ["last"]) and is_content(n + 1)
        while is_content(n):
            n += 1
        return n

    def run_end(n: int) -> int:
        """Goes on past each "of" that has words after it."""
        end = n = words_end(n)
        while lowered[n : n + 1] == ["of"] and (after := n + 1) < len(tokens):
            if (n := words_end(after)) > after:
                end = n
        return end

    spans, n = [], 0
    while n < len(tokens):
        if not (is_content(n) or lowered[n] in _ARTICLES):
            n += 1
            continue
        start, end, before = n, run_end(n), lowered[n - 1] if n else ""
        n = max(end, n + 1)
        may_be_verb = tokens[start].islower() and is_content(start)
        is_inflected = tokens[start].endswith(("s", "ed"))  # as in "What causes tides?"
        if may_be_verb and (before in _BEFORE_A_VERB or (before == "what" and is_inflected)):
            start += 1
        elif before in _ASKING:
            start = next((m for m in range(start + 1, end) if not tokens[m].islower()), end)
        elif tokens[end - 1].islower() and end - start > 1 + (lowered[start] in _ARTICLES):
            has_adjective = before in _BE and start == 1 and lowered[end:] in ([], ["?"])
            has_verb = before in _DO and lowered[end : end + 1] not in (["have"], ["be"], ["get"])
            predicates = [m for m in range(start + 1, end) if _PREDICATE.fullmatch(tokens[m])]
            predicates = [m for m in predicates if lowered[m - 1] not in _ARTICLES]
            end = predicates[0] if predicates else end - (has_adjective or has_verb)
        if any(is_content(m) and not _PREDICATE.fullmatch(tokens[m]) for m in range(start, end)):
            spans.append((start, end))
    return spans


def _subject(tokens: list[str]) -> Subject:
    has_article = tokens[0].lower() in _ARTICLES
    is_name = not has_article and tokens[0][0].isupper() and tokens[-1][0].isupper()
    text = " ".join([tokens[0].lower() if has_article else tokens[0], *tokens[1:]])
    return Subject(text, is_name, has_article or not text.islower())
