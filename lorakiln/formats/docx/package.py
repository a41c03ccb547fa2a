"""Opens the parts of a Word document that hold its text, and packs them again for mammoth."""

import io
import posixpath
import zipfile

from lxml import etree
from lxml.etree import _Element as Element

from lorakiln.formats.errors import FormatError

_MAIN = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"
_STRICT = "http://purl.oclc.org/ooxml/wordprocessingml/main"
W = f"{{{_MAIN}}}"


def read_parts(data: bytes) -> dict[str, Element]:
    """Returns the document, and its styles, numbering, footnotes and endnotes if it has them."""
    archive = zipfile.ZipFile(io.BytesIO(data))
    names = {name for name in archive.namelist() if name.endswith((".xml", ".rels"))}
    parser = etree.XMLParser(
        resolve_entities=False, huge_tree=True, remove_comments=True, remove_pis=True
    )

    def parse(name: str) -> Element:
        root = etree.fromstring(archive.read(name), parser)
        if _STRICT in root.tag:
            markup = etree.tostring(root).replace(_STRICT.encode(), _MAIN.encode())
            return etree.fromstring(markup, parser)
        return root

    def related(source: str, kind: str, usual: str) -> str:
        folder, name = posixpath.split(source)
        listing = posixpath.join(folder, "_rels", f"{name}.rels")
        for each in parse(listing) if listing in names else ():
            path = posixpath.normpath(posixpath.join(folder, each.get("Target", ""))).lstrip("/")
            if each.get("Type", "").endswith(f"/{kind}") and path in names:
                return path
        return f"word/{usual}.xml"

    paths = {"document": related("", "officeDocument", "document")}
    for kind in ("styles", "numbering", "footnotes", "endnotes"):
        paths[kind] = related(paths["document"], kind, kind)
    parts = {kind: parse(path) for kind, path in paths.items() if path in names}
    if "document" not in parts or parts["document"].find(W + "body") is None:
        raise FormatError("it has no main document, so it is not a DOCX; save it again from Word")
    return parts


def packed(parts: dict[str, Element]) -> io.BytesIO:
    with zipfile.ZipFile(sink := io.BytesIO(), "w") as archive:
        for kind, root in parts.items():
            archive.writestr(f"word/{kind}.xml", etree.tostring(root, encoding="utf-8"))
    return sink


def child(element: Element | None, *path: str) -> Element | None:
    for name in path:
        element = None if element is None else next(element.iterchildren(W + name), None)
    return element


def value(element: Element | None, *path: str) -> str | None:
    """Returns a property's `val`: empty if it has none, and None if the property is absent."""
    found = child(element, *path)
    return None if found is None else found.get(W + "val", "")


def is_on(setting: str | None) -> bool:
    return setting not in (None, "0", "false", "off")


def number(setting: str | None, default: int = 0) -> int:
    return int(setting) if setting and setting.isdecimal() and len(setting) < 10 else default


def add(parent: Element, name: str, setting: object = None) -> Element:
    return etree.SubElement(parent, W + name, {} if setting is None else {W + "val": str(setting)})


def properties(element: Element, name: str) -> Element:
    """Returns the element's properties, such as its `rPr`, after adding them if need be."""
    if (found := child(element, name)) is None:
        element.insert(0, found := element.makeelement(W + name))
    return found


def become_text(element: Element, text: str) -> None:
    """Turns something within a run into text."""
    element.clear()
    element.tag, element.text = W + "t", text


def styled_run(parent: Element, style: str, text: str) -> Element:
    run = add(parent, "r")
    add(add(run, "rPr"), "rStyle", style)
    add(run, "t").text = text
    return run


def remove(element: Element) -> None:
    if (parent := element.getparent()) is not None:
        parent.remove(element)
