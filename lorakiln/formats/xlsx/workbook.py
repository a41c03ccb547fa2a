"""Opens a workbook with openpyxl, and looks for the parts that openpyxl passes over."""

import io
import re
import zipfile
from typing import Any

from openpyxl import load_workbook

from lorakiln.formats.errors import FormatError
from lorakiln.formats.ooxml import check_package

_UNREAD = {
    "text boxes": (r"xl/drawings/[^/]*\.xml", b"<a:t>"),
    "checkboxes and option buttons": (r"xl/ctrlProps/[^/]*\.xml", b'"CheckBox"|"Radio"'),
}
# Other programs write colours, font families and empty fills that only Excel accepts.
_DECORATION = re.compile(rb"<(?:\w*[cC]olor|family) [^<>]*+(?<=/)>")


def open_workbook(data: bytes) -> Any:
    check_package(data, ".xlsx")
    try:
        try:
            return _loaded(data)
        except (ValueError, TypeError):
            return _loaded(_undecorated(data))
    except (ValueError, TypeError, KeyError, OSError) as error:
        why = error.__cause__ or error
        raise FormatError(f"it is not a valid workbook ({why}); save it again") from None


def unread_parts(book: Any) -> list[str]:
    return [f"left out its {what}" for what, sign in _UNREAD.items() if _has(book, *sign)]


def asks_to_recalculate(book: Any) -> bool:
    return _has(book, r"xl/workbook\.xml", b'fullCalcOnLoad="(?:1|true)"')


def _loaded(data: bytes) -> Any:
    return load_workbook(io.BytesIO(data), read_only=True, keep_links=False, rich_text=True)


def _undecorated(data: bytes) -> bytes:
    source, sink = zipfile.ZipFile(io.BytesIO(data)), io.BytesIO()
    with zipfile.ZipFile(sink, "w") as copy:
        for name in (name for name in source.namelist() if name.endswith((".xml", ".rels"))):
            xml = source.read(name)
            if name in ("xl/styles.xml", "xl/sharedStrings.xml"):
                xml = _DECORATION.sub(b"", xml).replace(b"<fill/>", b"<fill><patternFill/></fill>")
            copy.writestr(name, xml)
    return sink.getvalue()


def _has(book: Any, part: str, mark: bytes) -> bool:
    names = filter(re.compile(part).fullmatch, book._archive.namelist())
    return any(re.search(mark, book._archive.read(name)) for name in names)
