"""Writes a number as its format code shows it, such as `#,##0.00` or `0%`."""

import math
import operator
import re
from decimal import ROUND_HALF_UP, Context, Decimal
from fractions import Fraction
from functools import lru_cache

from lorakiln.formats.xlsx.dates import is_date, shown_date

_TOKEN = re.compile(
    r'"[^"]*"|[\\_*].|\[[^\[\]]*\]|General|AM/PM|A/P|E[+-]|y+|m+|d+|h+|s+|.', re.IGNORECASE
)
_CONDITION = re.compile(r"\[(<>|[<>]=?|=) *(-?\d*\.?\d+)\]")
_COMPARISONS = {
    **{"<": operator.lt, "<=": operator.le, "=": operator.eq},
    **{">": operator.gt, ">=": operator.ge, "<>": operator.ne},
}
_DIGITS = ("0", "#", "?")
_LONGEST_CODE = 255  # as in Excel
_EXACT = Context(prec=2000, rounding=ROUND_HALF_UP)


def shown_number(value: float, code: str, date1904: bool = False) -> str:
    if not math.isfinite(value):
        return "#NUM!"
    tokens, is_signed = _section(value, _sections(code))
    if is_date(tokens):
        parts = shown_date(value, tokens, date1904)
        return _general(value) if parts is None else _joined(parts)
    number = abs(Decimal(f"{value:.15g}")).scaleb(2 * tokens.count("%"))
    if not any(token in _DIGITS for token in tokens):
        parts = [
            f'"{_general(abs(value))}"' if t.lower() in ("general", "@") else t for t in tokens
        ]
    elif re.search(r"[0#?]/[\d#?]", "".join(token[0] for token in tokens)):
        parts = _fraction(number, tokens)
    elif marks := [n for n, token in enumerate(tokens) if token.upper() in ("E+", "E-")]:
        parts = _scientific(number, tokens, marks[0])
    else:
        parts = _fixed(number, tokens)
    text = _joined(parts)
    return f"-{text}" if is_signed and re.search("[1-9]", text) else text


def shown_text(text: str, code: str) -> str:
    sections = _sections(code)
    if len(sections) < 4 and "@" not in sections[-1]:
        return text
    return "".join(text if token == "@" else _literal(token) for token in sections[-1])


@lru_cache(1024)
def _sections(code: str) -> list[list[str]]:
    sections: list[list[str]] = [[]]
    for token in _TOKEN.findall(code if 0 < len(code) <= _LONGEST_CODE else "General"):
        if token == ";":
            sections.append([])
        else:
            sections[-1].append(token)
    return sections


def _section(value: float, sections: list[list[str]]) -> tuple[list[str], bool]:
    """Returns the part of the code that applies to the value, and whether it needs a minus."""
    sections = [tokens for tokens in sections[:3] if "@" not in tokens] or sections
    usual = {1: [], 2: ["[>=0]"]}.get(len(sections), ["[>0]", "[<0]"])
    for number, tokens in enumerate(sections):
        match = _CONDITION.search("".join([*tokens, *usual[number : number + 1]]))
        if not match or _COMPARISONS[match[1]](value, float(match[2])):
            # Where only the colour red marks a loss, the text needs its sign.
            has_sign = any(re.search("[-(\u2212\u2013▲▼△]|[CD][Rr]", _literal(t)) for t in tokens)
            return tokens, value < 0 and not (number and has_sign)
    return ["General"], value < 0


def _general(value: float) -> str:
    if isinstance(value, int) or (value.is_integer() and abs(value) < 1e15):
        return str(int(value))
    text = f"{value:.{13 if abs(value) >= 1e8 else 10}g}"
    return f"{Decimal(text):f}" if 1e-9 <= abs(value) < 1e15 else text.upper()


def _fixed(number: Decimal, tokens: list[str]) -> list[str]:
    shape = "".join(token[0] for token in tokens)
    thousands = sum(map(len, re.findall(r"(?<=[0#?]),++(?![0#?])", shape)))
    commas = {n for match in re.finditer(r"(?<=[0#?]),+", shape) for n in range(*match.span())}
    parts = ["" if n in commas else token for n, token in enumerate(tokens)]
    point = shape.find(".") if "." in shape else len(shape)
    before = [n for n in range(point) if shape[n] in _DIGITS]
    after = [n for n in range(point, len(shape)) if shape[n] in _DIGITS]
    number = _EXACT.quantize(number.scaleb(-3 * thousands), Decimal(1).scaleb(-len(after)))
    whole, _, decimals = f"{number:f}".partition(".")
    whole = whole.lstrip("0").zfill(len("".join(shape[n] for n in before).lstrip("#?")))
    if re.search(r"[0#?],[0#?]", shape[:point]):
        whole = re.sub(r"(?<=\d)(?=(\d{3})+$)", ",", whole)
    decimals = decimals.rstrip("0").ljust(len("".join(shape[n] for n in after).rstrip("#?")), "0")
    for place, n in enumerate(after):
        parts[n] = decimals[place : place + 1]
    if point < len(shape):
        parts[point] = (whole if not before else "") + ("." if decimals else "")
    for n in reversed(before):
        whole, parts[n] = ("", whole) if n == before[0] else (whole[:-1], whole[-1:])
    return parts


def _scientific(number: Decimal, tokens: list[str], mark: int) -> list[str]:
    step = max(1, sum(map("".join(tokens[:mark]).partition(".")[0].count, _DIGITS)))
    power = number.adjusted() // step * step if number else 0
    sign = "-" if power < 0 else tokens[mark][1].strip("-")
    exponent = _fixed(Decimal(abs(power)), tokens[mark + 1 :])
    return [*_fixed(number.scaleb(-power), tokens[:mark]), f"E{sign}", *exponent]


def _fraction(number: Decimal, tokens: list[str]) -> list[str]:
    shape = "".join(" " if token == "\\ " else token[0] for token in tokens)
    match = next(re.finditer(r"([0#?][0#?,]*+[^0#?/]+)?[0#?]+/([\d#?]+)", shape))
    whole = int(number) if match[1] else 0
    if match[2].isdigit() and (below := int(match[2])):
        above = int((number - whole) * below + Decimal("0.5"))
    else:
        nearest = Fraction(number - whole).limit_denominator(10 ** len(match[2]) - 1)
        above, below = nearest.as_integer_ratio()
    text = f"{whole or ''} {above}/{below}" if above % below else str(whole + above // below)
    return [*tokens[: match.start()], f'"{text.strip()}"', *tokens[match.end() :]]


def _joined(parts: list[str]) -> str:
    return " ".join("".join(map(_literal, parts)).split())


def _literal(token: str) -> str:
    """Returns what a token prints. Padding, colours and conditions print nothing."""
    if token.startswith("[$"):
        return token[2:-1].partition("-")[0]
    if len(token) < 2:
        return token
    return {'"': token[1:-1], "\\": token[1:], "_": "", "*": "", "[": ""}.get(token[0], token)
