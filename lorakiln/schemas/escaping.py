"""Shows control characters as escapes, so that users' text can't act on a terminal or a log."""

import re

_CONTROLS = "\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff"
"""The controls but tab and newline, the overrides of direction, and the halves of surrogates."""
_IN_A_LINE, _IN_A_TEXT = re.compile(f"[\t\n{_CONTROLS}]"), re.compile(f"[{_CONTROLS}]")


def escaped_line(text: str) -> str:
    return _IN_A_LINE.sub(_escape, text)


def escaped_text(text: str) -> str:
    """Returns the text with its control characters as escapes, but for newlines and tabs."""
    return _IN_A_TEXT.sub(_escape, text.replace("\r\n", "\n"))


def _escape(match: re.Match[str]) -> str:
    return match[0].encode("unicode_escape").decode()
