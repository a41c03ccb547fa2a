"""Learns from an endpoint's refusals which request fields it takes."""

import logging
import math
import re
from collections.abc import Mapping
from typing import Any

log = logging.getLogger(__name__)

LIMITS = ("max_tokens", "max_completion_tokens")
_REFUSAL = re.compile(
    r"support|unknown|unrecogni[sz]ed|unexpected|extra|permitted|allowed|accept|invalid(?!_request)"
    r"|deprecated|cannot|must|only|instead",
    re.IGNORECASE,
)
_LIMIT = r"max_\w*tokens\b(?P<verb>.{0,40}?)"
_TOO_LARGE = re.compile(
    rf"context.(?:length|size|window)|max\w*.model.len|{_LIMIT}(?:too (?:large|high|big)|at most"
    r"|<=|range)",
    re.IGNORECASE,
)
_TOO_SMALL = re.compile(
    rf"output limit was reached|{_LIMIT}(?:too (?:small|low)|at least|>=)", re.I
)
_COMPARED = re.compile(
    rf"{_LIMIT}(?:(?P<more>(?:greater|larger|higher|more) than|above|exceed|> )"
    r"|(?:less|smaller|lower|fewer) than|below|< )",
    re.IGNORECASE,
)
_DEMAND = re.compile(r"\b(?:must|should|has to|needs to)\b(?!.*\bnot?\b)", re.IGNORECASE)


class Dialect:
    def __init__(self, where: str, extra_body: Mapping[str, Any]) -> None:
        self._where, self._extra_body = where, extra_body
        self._refused: set[str] = set()
        self.too_large = math.inf
        """A token limit of this or more is left out, so that the server's own applies."""

    def fields(self, max_tokens: int | None, sampling: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the fields to send. The user's own win, and one of theirs that is None goes."""
        fields = {name: value for name, value in sampling.items() if name not in self._refused}
        if max_tokens and self.sends(max_tokens):
            fields[next(name for name in LIMITS if name not in self._refused)] = max_tokens
        fields |= self._extra_body
        return {name: value for name, value in fields.items() if value is not None}

    def sends(self, max_tokens: int) -> bool:
        """Says whether a request would carry this limit, and not the user's or none."""
        is_ours = not any(name in self._extra_body for name in LIMITS)
        return is_ours and max_tokens < self.too_large and not self._refused.issuperset(LIMITS)

    def learn(self, cause: str, sent: Mapping[str, Any]) -> bool:
        """Gives up one of our fields that the error refuses. Returns False if there is none."""
        # Without `stop`, a reply would be another one. Of two that clash, the later goes.
        ours = [name for name in reversed([*sent]) if name not in (*self._extra_body, "stop")]
        if not (name := next((name for name in ours if refuses(cause, name)), None)):
            return False
        if name not in self._refused and name != LIMITS[0]:
            log.warning("%s refuses `%s`, so requests go without it", self._where, name)
        self._refused.add(name)
        return True

    def refused_extra(self, cause: str) -> str | None:
        """Returns the user's own field that the error refuses, if there is one."""
        return next((name for name in self._extra_body if refuses(cause, name)), None)


def refuses(cause: str, field: str) -> bool:
    named = re.search(rf"(?<!\w){re.escape(field)}(?!\w)", cause, re.IGNORECASE)
    return bool(named and _REFUSAL.search(cause))


def wants_fewer_tokens(cause: str) -> bool:
    return bool(_TOO_LARGE.search(cause) or _is_above(cause))


def wants_more_tokens(cause: str) -> bool:
    is_small = _TOO_SMALL.search(cause) or _is_above(cause) is False
    return bool(is_small) and not wants_fewer_tokens(cause)


def _is_above(cause: str) -> bool | None:
    """Says whether our limit is above the bound that the error compares it with, if there is one.

    "Is greater than" and "cannot be greater than" say so. "Must be greater than" says the reverse.
    """
    found = _COMPARED.search(cause)
    return found and bool(found["more"]) != bool(_DEMAND.search(found["verb"]))
