"""Writes superscripts and subscripts as plain text, so that 10^5 never reads as 105.

Formats differ in what they raise for looks alone, which a `Notation` says. To change one recuts the
stored passages of its format.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass

_ENGLISH_ENDINGS = "st|nd|rd|th"
_ENDINGS = f"{_ENGLISH_ENDINGS}|e|er|re|ère|ème|o|[oa]s"
_HTML_ORDINAL = re.compile(f"{_ENDINGS}|ere|e?me|de|s?te", re.IGNORECASE)
_PDF_ORDINAL = re.compile(f"{_ENDINGS}|nde|a", re.IGNORECASE)
_OFFICE_PLAIN = re.compile(f"{_ENGLISH_ENDINGS}|TM|[®™©°*†‡]*")
_COMPOUND = re.compile(r"\w\s*[-+\u2212*/\xd7]\s*\w")
_SIGNED = re.compile(r"[-+\u2212\u2013(.,]\s*\w")
_ONE_TERM = re.compile(r"[-+\u2212\u2013]?[\w.,]+[-+]?")


@dataclass(frozen=True)
class Notation:
    """Which raised texts a format marks with a caret, and which of those it puts in brackets."""

    is_plain: Callable[[str, str], bool]
    """Says whether a raised text needs no caret, given the character before it and the text."""
    needs_brackets: Callable[[str], bool] = lambda text: False


def superscript(before: str, text: str, notation: Notation) -> str:
    """Returns raised text as `^5` or `^(n+1)`, or unchanged if it reads right so, as in 1st."""
    if notation.is_plain(before[-1:], text):
        return text
    bare = text.strip()
    marked = f"^({bare})" if notation.needs_brackets(bare) else f"^{bare}"
    return text.lstrip().replace(bare, marked)


def subscript(before: str, text: str) -> str:
    """Returns lowered text unchanged, as in H2O, or as `_2` if it would join a number."""
    return f"_{text}" if would_join(before, text) else text


def would_join(before: str, after: str) -> bool:
    """Returns whether two texts, put together, would make one number of two."""
    return before[-1:].isdigit() and after[:1].isdigit()


def _is_plain_in_html(before: str, text: str) -> bool:
    """Detects all but what looks like a power, since pages also raise words and labels."""
    bare = text.strip()
    if bare[:1].isdigit():
        return not (text[0].isdigit() or before.isdigit())
    if bare[:1].isalpha():
        is_variable = before.isalpha() and (len(bare) == 1 or _COMPOUND.match(bare))
        return bool(_HTML_ORDINAL.fullmatch(bare)) or not (before.isdigit() or is_variable)
    return not (before.strip() and _SIGNED.match(bare) and len(bare) < 8)


def _is_plain_in_link(before: str, text: str) -> bool:
    return not text.strip()[:1].isalnum() or _is_plain_in_html(before, text)


def _is_plain_in_office(before: str, text: str) -> bool:
    return bool(_OFFICE_PLAIN.fullmatch(text.strip()))


def _is_plain_in_pdf(before: str, text: str) -> bool:
    is_ordinal = bool(_PDF_ORDINAL.fullmatch(text)) and (before.isdigit() or len(text) > 1)
    is_logo = before.isupper() and text.isupper()  # such as LaTeX's
    is_sign = text in ("TM", "SM", "MC", "MD") or not any(map(str.isalnum, text))
    return is_ordinal or is_logo or is_sign


def _is_compound(text: str) -> bool:
    """Detects a short expression without brackets of its own, such as n+1."""
    return bool(_COMPOUND.search(text)) and not text.startswith("(") and len(text) < 20


IN_HTML = Notation(_is_plain_in_html, needs_brackets=_is_compound)
"""The notation of web pages, and of Word and reStructuredText, which are read by way of HTML."""
IN_HTML_LINK = Notation(_is_plain_in_link)
"""The notation of a footnote's mark, in which a dash or a bracket is no arithmetic."""
IN_OFFICE = Notation(_is_plain_in_office, needs_brackets=_is_compound)
"""The notation of Excel and PowerPoint."""
IN_PDF = Notation(_is_plain_in_pdf, needs_brackets=lambda text: not _ONE_TERM.fullmatch(text))
