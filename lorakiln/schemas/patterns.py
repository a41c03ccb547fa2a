"""Matches paths and document ids against shell-style patterns."""

import re
from collections.abc import Iterable
from fnmatch import translate
from functools import cache


def matches(path: str, patterns: Iterable[str]) -> bool:
    """Says whether any of the patterns matches the path or a folder above it.

    As in a .gitignore, a pattern without a slash holds at any depth. Unlike there, `*` also matches
    slashes, and case makes no difference.
    """
    names = path.split("/")
    paths = ["/".join(names[:depth]) for depth in range(1, len(names) + 1)]
    return any(
        _compiled(pattern).match(candidate)
        for pattern in patterns
        for candidate in (paths if "/" in pattern.rstrip("/") else names + paths)
    )


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    first, *rest = pattern.removeprefix("./").strip("/").split("**/")
    spellings = [first]
    for piece in rest:  # `**/` also stands for no folder at all
        spellings = [start + folders + piece for start in spellings for folders in ("", "*/")]
    return re.compile("|".join(map(translate, spellings)), re.IGNORECASE)
