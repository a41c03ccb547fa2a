"""Converts a presentation to Markdown, with a section for each slide.

python-pptx finds the slides, their layouts, notes and charts. Shapes are read from their XML, since
it doesn't tell what is struck, raised, numbered or hidden.
"""

import io
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from lxml import etree

from lorakiln.formats import limits
from lorakiln.formats.converted import Converted
from lorakiln.formats.errors import FormatError
from lorakiln.formats.office import some
from lorakiln.formats.ooxml import check_package
from lorakiln.formats.pptx.order import ShapeBox, in_reading_order
from lorakiln.formats.pptx.tables import chart_blocks, table_text
from lorakiln.formats.pptx.text import body_text

_RELATIONSHIP = "{http://schemas.openxmlformats.org/officeDocument/2006/relationships}"
_TITLES = ("title", "ctrTitle")
_FURNITURE = ("dt", "ftr", "hdr", "sldNum", "sldImg")
_SHAPES = ("{*}sp", "{*}grpSp", "{*}graphicFrame", "{*}pic", "{*}AlternateContent")


def read_pptx(data: bytes) -> Converted:
    from pptx import Presentation  # slow to import, and often not needed

    check_package(data, ".pptx")
    try:
        deck = Presentation(io.BytesIO(data))
        slides = list(deck.slides)
    except (KeyError, ValueError, AttributeError):
        raise FormatError("it is not a valid presentation; save it again as .pptx") from None
    headers: set[str] = set()
    left_out: dict[str, list[int]] = defaultdict(list)
    sections, size = [], 0
    for number, slide in enumerate(slides, start=1):
        if slide.element.get("show") in ("0", "false"):
            left_out["everything, as it is hidden"].append(number)
            continue
        reader = _SlideReader(slide, headers, deck.slide_height or 0)
        sections.append(reader.section())
        limits.check_size(size := size + len(sections[-1]), limits.TEXT)
        for what in sorted(reader.left_out):
            left_out[what].append(number)
    warnings = tuple(f"slide {some(where)}: left out {what}" for what, where in left_out.items())
    return Converted("", "\n\n".join(filter(None, sections)), frozenset(headers), warnings)


class _SlideReader:
    def __init__(self, slide: Any, headers: set[str], height: int) -> None:
        self._slide, self._headers, self._height = slide, headers, height
        self.left_out: set[str] = set()

    def section(self) -> str:
        shapes = list(self._shapes(self._slide.element.find("{*}cSld/{*}spTree")))
        titles = [s for s in shapes if _role(s) in _TITLES and _line(s)]
        titles = titles or [s for s in shapes[:1] if self._looks_like_title(s)]
        title = " ".join(map(_line, titles))
        rest = (shape for shape in shapes if shape not in titles)
        if self._slide.element.find(".//{*}cxnSp//{*}stCxn") is not None:
            self.left_out.add("the lines that connect its shapes")
        blocks = [block for shape in rest for block in self._blocks(shape) if block]
        if not blocks and any(shape.tag.endswith("}pic") for shape in shapes):
            self.left_out.add("pictures, which are all that it shows")
        if self._slide.has_notes_slide:
            boxes = self._slide.notes_slide.element.iter("{*}sp")
            notes = (body_text(s.find("{*}txBody")) for s in boxes if _role(s) not in _FURNITURE)
            if text := "\n".join(filter(None, notes)):
                blocks.append(f"Notes:\n{text}")
        # A slide's number would retrain every later one when a slide is inserted.
        return "\n\n".join([f"# {title or 'Untitled slide'}", *blocks]) if title or blocks else ""

    def _looks_like_title(self, shape: Any) -> bool:
        is_short = 0 < len(_line(shape)) < 100 and len(shape.findall("{*}txBody/{*}p")) == 1
        return is_short and self._box(shape).top < self._height / 8

    def _shapes(self, group: Any) -> Iterator[Any]:
        """Yields the visible shapes in reading order. Those of a group stay together."""
        for shape in in_reading_order([(self._box(s), s) for s in group.iterchildren(*_SHAPES)]):
            if shape.tag.endswith("}AlternateContent"):
                yield from self._shapes(shape[0])
            elif shape.find("*/{*}cNvPr").get("hidden") in ("1", "true"):
                self.left_out.add("hidden shapes")
            elif shape.tag.endswith("}grpSp"):
                yield from self._shapes(shape)
            elif _role(shape) not in _FURNITURE:
                yield shape

    def _box(self, shape: Any) -> ShapeBox:
        for each in [shape, *self._placeholders(shape)]:
            if (frame := next(each.iter("{*}xfrm"), None)) is not None and len(frame) > 1:
                x, y = int(frame[0].get("x")), int(frame[0].get("y"))
                return ShapeBox(x, y, x + int(frame[1].get("cx")), y + int(frame[1].get("cy")))
        return ShapeBox(0, 0, 0, 0)

    def _placeholders(self, shape: Any) -> list[Any]:
        """Returns the shapes of the layout and the master that a placeholder inherits from."""
        if (own := shape.find("*/{*}nvPr/{*}ph")) is None:
            return []
        layout = self._slide.slide_layout
        laid_out = layout.placeholders.get(int(own.get("idx", 0)))
        masters = layout.slide_master.element.iter("{*}sp")
        role = _role(shape).replace("obj", "body").replace("ctrTitle", "title")
        return [
            *([laid_out.element] if laid_out else []),
            *(s for s in masters if _role(s) == role),
        ]

    def _blocks(self, shape: Any) -> Iterator[str]:
        if shape.find(".//{*}oMath") is not None:
            self.left_out.add("equations")
        if (data := shape.find("{*}graphic/{*}graphicData")) is None:
            styles = [s for each in self._placeholders(shape) for s in each.iter("{*}lstStyle")]
            if _role(shape) in ("body", "obj"):
                styles += self._slide.slide_layout.slide_master.element.iter("{*}bodyStyle")
            yield body_text(shape.find("{*}txBody"), styles)
        elif (table := data.find("{*}tbl")) is not None:
            yield table_text(table, self._headers)
        elif data.get("uri", "").endswith("/chart"):
            yield from chart_blocks(self._part(data[0].get(f"{_RELATIONSHIP}id")), self._headers)
        elif data.get("uri", "").endswith("/diagram"):
            self.left_out.add("the arrows and nesting of a SmartArt diagram")
            model = self._part(data[0].get(f"{_RELATIONSHIP}dm"))
            yield "\n".join(filter(None, map(body_text, model.iterfind(".//{*}pt/{*}t"))))
        else:
            self.left_out.add("an embedded object")

    def _part(self, relationship: str) -> Any:
        xml = self._slide.part.related_part(relationship).blob
        return etree.fromstring(xml, etree.XMLParser(resolve_entities=False))


def _line(shape: Any) -> str:
    return " ".join(body_text(shape.find("{*}txBody"), bullets=False).split())


def _role(shape: Any) -> str:
    """Returns a placeholder's type, and nothing for another shape."""
    placeholder = shape.find("*/{*}nvPr/{*}ph")
    return "" if placeholder is None else placeholder.get("type", "obj")
