"""Takes the text out of drawings, and warns of the objects whose text can't be read."""

from collections import Counter

from lxml.etree import _Element as Element

from lorakiln.formats.docx import package as xml
from lorakiln.formats.docx.package import W

ICON_STYLE = "lorakilnIcon"
_LARGEST_ICON = 914_400  # an inch
_UNREAD = {"oMath": "equations", "chart": "charts", "relIds": "SmartArt diagrams"}
_UNREAD |= {"OLEObject": "embedded objects", "altChunk": "embedded documents"}


def choose_alternatives(root: Element) -> None:
    """Keeps one version of what Word stores twice, such as a text box."""
    for each in list(root.iter("{*}AlternateContent")):
        versions = [*each.iterfind("{*}Fallback"), *each.iterfind("{*}Choice")]
        telling = (v for v in versions if next(v.iter(W + "t", "{*}docPr"), None) is not None)
        chosen = next(telling, versions[0] if versions else ())
        for content in list(chosen):
            each.addprevious(content)
        xml.remove(each)


def lift_text_boxes(root: Element) -> None:
    """Moves each text box's paragraphs to after the paragraph that it is anchored in."""
    for box in reversed(list(root.iter(W + "txbxContent"))):
        if (anchor := next(box.iterancestors(W + "p"), None)) is not None:
            for block in reversed(list(box)):
                anchor.addnext(block)


def unread(roots: list[Element]) -> list[str]:
    """Returns a warning for each kind of object that is left out."""
    counts: Counter[str] = Counter()
    places: dict[str, str] = {}
    for root in roots:
        before = ""
        for each in root.iter(W + "t", *(f"{{*}}{name}" for name in _UNREAD)):
            if each.tag == W + "t":
                before = (before + (each.text or ""))[-40:]
            else:
                counts[kind := _UNREAD[each.tag.rpartition("}")[2]]] += 1
                places.setdefault(kind, f"after {before.strip()!r}" if before else "at the start")
    return [f"{kind} were left out ({n}), the first {places[kind]}" for kind, n in counts.items()]


def drop_drawings(root: Element) -> None:
    """Removes the drawings, and leaves the description of each icon in a table."""
    for drawing in list(root.iter(W + "drawing", W + "pict", W + "object")):
        size, about = drawing.find(".//{*}extent"), drawing.find(".//{*}docPr")
        in_cell = next(drawing.iterancestors(W + "tc"), None) is not None
        is_icon = size is not None and max(map(xml.number, size.values() or [""])) <= _LARGEST_ICON
        if in_cell and is_icon and about is not None and drawing.find(f".//{W}txbxContent") is None:
            label = about.get("descr", "").strip() or about.get("title", "")
            drawing.addprevious(xml.styled_run(drawing, ICON_STYLE, f" {label}"))
        xml.remove(drawing)
