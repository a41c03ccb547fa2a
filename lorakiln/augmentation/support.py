"""Decides whether a passage bears out a pair that is written in other words than its own.

An answer's numbers, names and code must be the passage's. That leaves one that belongs to another
fact of the passage, and a wrong yes or no. For those a small model, the judge, weighs the answer
against its rivals. It errs more often than a strong writer, so it needs a wide margin to overrule.
"""

import re
from collections.abc import Callable, Sequence
from itertools import groupby

from lorakiln.augmentation.filters import ABOUT_THE_TEXT, MAX_QUESTION_WORDS, leaks_answer
from lorakiln.schemas.records import NOT_STATED, Pair, Passage, titled
from lorakiln.text.english import CODE, content_words, plain, stems
from lorakiln.text.segments import segments
from lorakiln.text.sentences import length, words

Judge = Callable[[Sequence[tuple[str, Sequence[str]]]], list[list[float]]]
"""Returns for each prompt the logprob of each of its replies."""

VERDICT_MARGIN, LITERAL_MARGIN = 1.0, 5.0
"""A rival that the judge prefers by this many nats overrules a yes or no, or a short answer."""
SHORT_ANSWER_WORDS, MAX_RIVALS = 5, 12
"""The judge is no good at a longer answer, a list, or a choice among more rivals."""
EVIDENCE_SEGMENTS = 2
"""The judge reads this many segments that best match the question, and the answer's own."""

TABLE = re.compile(r"^(\|.*\n\|[ |:]*-[ |:-]*\n)(?:\|.*\n?)+", re.MULTILINE)
"""Matches a Markdown table, with its header as a group."""
_NUMBER_WORDS = words("zero one two three four five six seven eight nine ten eleven twelve")
_NUMBER = re.compile(rf"\d+(?:[.,]\d+)*|\b(?:{'|'.join(_NUMBER_WORDS)})\b", re.IGNORECASE)
_FLAG = re.compile(r"(?<![\w-])--?[A-Za-z][\w-]*")
_VERDICT = re.compile(r"(yes|no)(?:\s*[,.:;!]\s*|\Z)", re.IGNORECASE)
_TOKEN = re.compile(r"\w+(?:[-.&]\w+)*|\S")


def supported(passage: Passage, pairs: Sequence[Pair], judge: Judge | None) -> list[Pair]:
    """Returns the pairs that pass both checks, or without a judge the first."""
    pairs = [pair for pair in pairs if keeps_to(passage.titled, pair)]
    if judge is None:
        return pairs
    statements = _statements(passage.text)
    cases = {pair: case for pair in pairs if (case := _case(passage.title, statements, pair))}
    overruled = {
        pair
        for pair, (own, *rivals) in zip(cases, judge(list(cases.values())), strict=True)
        if max(rivals) - own > (VERDICT_MARGIN if _VERDICT.match(pair.answer) else LITERAL_MARGIN)
    }
    return [pair for pair in pairs if pair not in overruled]


def keeps_to(text: str, pair: Pair) -> bool:
    """Says whether the pair is on the text's subject, and invents no number, name or code."""
    question, answer = pair.question, pair.answer
    if not 2 <= length(question) <= MAX_QUESTION_WORDS or ABOUT_THE_TEXT.search(question):
        return False
    if verdict := _VERDICT.match(answer):
        answer = answer[verdict.end() :]
    if answer in ("", NOT_STATED):
        return bool((verdict or answer) and stems(question) & stems(text))
    bare = answer.strip("`")
    if bare in question and leaks_answer(question, answer) and "or" not in words(question):
        return False
    given = f"{text}\n{question}"
    names = _names(answer)
    if re.match(r"[^\W\d_]+ [a-z`-]", answer) and answer.split()[0] in names[:1]:
        names = names[1:]  # it only begins a sentence
    spelled = _NUMBER.sub(" ", " ".join([*names, *CODE.findall(answer)]))
    figures = {_value(each) for each in _NUMBER.findall(answer) if each[0].isdigit()}
    return (
        bool(bare in text or stems(answer) & stems(text) or _NUMBER.search(answer))
        and figures <= set(map(_value, _NUMBER.findall(given)))
        and _singulars(spelled) <= _singulars(f"{given} {_NUMBER.sub(' ', given)}")
        and set(_FLAG.findall(answer)) <= set(_FLAG.findall(given))
    )


def _case(title: str, statements: list[str], pair: Pair) -> tuple[str, list[str]] | None:
    """Returns the judge's prompt, and the answer followed by its rivals, if it has any."""
    question, answer = pair.question, re.sub(r"(?i)^the |`", "", pair.answer)
    asked = stems(question)
    ranked = sorted(statements, key=lambda each: -len(stems(each) & asked))
    own = [each for each in ranked if leaks_answer(each, answer)]
    shown = {*ranked[:EVIDENCE_SEGMENTS], *own[:1]}
    body = " ".join(each for each in statements if each in shown)
    text = titled(title, body.replace("`", ""))
    if verdict := _VERDICT.match(answer):
        prompt = f"{text}\n\nBased on the above text, {question}\nOPTIONS:\n- no\n- yes"
        return prompt, ["yes", "no"] if verdict[1].lower() == "yes" else ["no", "yes"]
    if pair.answer == NOT_STATED or length(answer) > SHORT_ANSWER_WORDS or ", " in answer:
        return None
    prompt = f"Answer the question from the text.\nText: {text}\nQuestion: {question}"
    for find in (_FLAG.findall, _NUMBER.findall, _names):
        if said := [each for each in find(answer) if not leaks_answer(question, each)]:
            others = [
                each
                for each in dict.fromkeys(find(body))
                if not (leaks_answer(f"{question} {answer}", each) or leaks_answer(each, said[0]))
                and _value(each) != _value(said[0])
            ]
            rivals = [answer.replace(said[0], each, 1) for each in others]
            return (prompt, [answer, *rivals]) if 0 < len(rivals) <= MAX_RIVALS else None
    return None


def _statements(text: str) -> list[str]:
    """Returns the segments as plain lines, in which a table's cells have their columns' names."""
    text = TABLE.sub(_as_sentences, text)
    return [" ".join(plain(segment.of(text)).split()) for segment in segments(text)]


def _as_sentences(table: re.Match[str]) -> str:
    names, _, *rows = (line.strip().strip("|").split("|") for line in table[0].splitlines())
    cells = (zip(names, row, strict=False) for row in rows)
    said = (", ".join(f"{name.strip()}: {cell.strip()}" for name, cell in row) for row in cells)
    return "".join(f"{sentence}.\n\n" for sentence in said)


def _names(text: str) -> list[str]:
    """Returns the runs of capitalized words."""
    runs = groupby(_TOKEN.findall(text), lambda t: t[0].isupper() and bool(content_words(t)))
    return [" ".join(run) for is_name, run in runs if is_name]


def _value(number: str) -> str:
    number = number.lower()
    return str(_NUMBER_WORDS.index(number)) if number in _NUMBER_WORDS else number.replace(",", "")


def _singulars(text: str) -> set[str]:
    return {word.removesuffix("s") for word in words(text)}
