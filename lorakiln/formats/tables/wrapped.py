"""Finds the array of rows in a JSON object that wraps it, as an API's response does."""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from itertools import islice

from lorakiln.formats.errors import FormatError, NoRowsError
from lorakiln.formats.tables.columns import Columns
from lorakiln.formats.tables.json_stream import Keys, is_cut_short, json_items
from lorakiln.formats.tables.rows import NO_ARRAY, column_name

log = logging.getLogger(__name__)

_KEY_OF_A_STRING = re.compile(r'"([^"\n]{1,200})"\s*:\s*"')


def rows_path(uri: str, text: Callable[[], Iterator[str]], columns: Columns) -> Keys:
    """Reads the whole text, and returns the keys of the only array with the needed columns."""
    try:
        arrays, loose = _survey(text(), columns)
    except ValueError as error:
        # To skip a damaged table would remove its rows. Settings with comments are no table.
        keys = (key for piece in text() for key in _KEY_OF_A_STRING.findall(piece))
        if is_cut_short(error) or any(column_name(key) in columns.texts for key in keys):
            raise
        raise NoRowsError(NO_ARRAY) from None
    known = [path for path, names in arrays.items() if not columns.missing(names)]
    found = [path for path in known if not arrays[path].isdisjoint(columns.texts)] or known[:1]
    if len(found) > 1:
        raise FormatError(
            f"several arrays could be its rows: {_listed(found)}; save each as a file of its own"
        )
    if not found:
        lacks = columns.missing(())
        hint = f", and no {lacks[0]} column is in {_listed(arrays)}; {columns.fix(lacks)}"
        raise NoRowsError(NO_ARRAY + (hint if arrays else ""))
    if loose:
        log.warning("%s: left out %s, which is not in %s", uri, _listed(loose), _listed(found))
    return found[0]


def _survey(pieces: Iterator[str], columns: Columns) -> tuple[dict[Keys, set[str]], list[Keys]]:
    """Returns the wanted columns of each array of objects, and the texts outside any array."""
    arrays: dict[Keys, set[str]] = defaultdict(set)
    loose = []
    for path, number, value in json_items(pieces):
        if isinstance(value, dict):
            arrays[path].update(
                name
                for name, cell in zip(map(column_name, value), value.values(), strict=True)
                if (isinstance(cell, str) if name in columns.texts else name in columns.wanted)
            )
        elif not number and column_name(path[-1]) in columns.texts:
            loose.append(path)
    return arrays, loose


def _listed(paths: Collection[Keys]) -> str:
    names = ", ".join(repr(".".join(path)[:100]) for path in islice(paths, 10))
    return names + (f" and {len(paths) - 10:,} more" if len(paths) > 10 else "")
