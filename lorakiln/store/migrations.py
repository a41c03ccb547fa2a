"""Reads what older formats stored as today's records. No other code knows of an older layout."""

from typing import Any

from lorakiln.schemas.keys import PAIR_MARK


def with_kind(row: dict[str, Any]) -> dict[str, Any]:
    """Gives a passage or an augmentation of format 1 its `kind`, which its title had as a mark."""
    if "kind" in row or not row["title"].startswith(PAIR_MARK):
        return row
    return row | {"title": row["title"].removeprefix(PAIR_MARK), "kind": "pair"}
