"""Reads what a page draws besides its text: rules, filled shapes, curves and images."""

import ctypes
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

import pypdfium2 as pdfium
from pypdfium2 import raw

from lorakiln.formats.pdf.content.geometry import Box, around
from lorakiln.formats.pdf.content.glyphs import address

_THICKEST_RULE = 3
_MOST_SEGMENTS = 200_000  # a map or a plan may have millions, and no table has as many


@dataclass(frozen=True)
class Fill:
    box: Box
    colour: tuple[int, ...]
    layer: int


@dataclass
class Drawing:
    rules: list[Box] = field(default_factory=list)  # each has no width or no height
    strokes: list[Box] = field(default_factory=list)  # the fine rules that are part of no shape
    fills: list[Fill] = field(default_factory=list)
    curves: list[Box] = field(default_factory=list)  # slanted lines too
    images: list[Box] = field(default_factory=list)
    squares: list[Box] = field(default_factory=list)  # outlines of a checkbox's size
    layers: dict[int, int] = field(default_factory=dict)  # of text objects, by their address
    optional: set[int] = field(default_factory=set)  # the layers that a viewer may turn off

    def turned(self, quarters: int) -> "Drawing":
        rules, strokes, curves, images, squares = (
            [box.turned(quarters) for box in boxes]
            for boxes in (self.rules, self.strokes, self.curves, self.images, self.squares)
        )
        fills = [Fill(each.box.turned(quarters), each.colour, each.layer) for each in self.fills]
        return Drawing(rules, strokes, fills, curves, images, squares, self.layers, self.optional)


def page_drawing(page: pdfium.PdfPage) -> Drawing:
    drawing, segments = Drawing(), 0
    matrices = {0: pdfium.PdfMatrix()}  # from each depth of nested forms to the page
    for layer, item in enumerate(page.get_objects()):
        outer = matrices[item.level]
        if item.type == raw.FPDF_PAGEOBJ_FORM:
            matrices[item.level + 1] = item.get_matrix().multiply(outer)
        elif item.type == raw.FPDF_PAGEOBJ_IMAGE:
            drawing.images.append(Box(*outer.on_rect(*item.get_bounds())))
        elif item.type == raw.FPDF_PAGEOBJ_TEXT:
            drawing.layers[address(item.raw)] = layer
            if _is_optional(item):
                drawing.optional.add(layer)
        elif item.type == raw.FPDF_PAGEOBJ_PATH:
            segments += raw.FPDFPath_CountSegments(item)
            if segments <= _MOST_SEGMENTS:
                _add_path(drawing, item, item.get_matrix().multiply(outer), layer)
    return drawing


def _is_optional(item: pdfium.PdfObject) -> bool:
    for index in range(raw.FPDFPageObj_CountMarks(item)):
        name = (ctypes.c_ushort * 3)()
        mark = raw.FPDFPageObj_GetMark(item, index)
        raw.FPDFPageObjMark_GetName(mark, name, ctypes.sizeof(name), ctypes.c_ulong())
        if bytes(name) == "OC\0".encode("utf-16-le"):
            return True
    return False


def _add_path(
    drawing: Drawing, path: pdfium.PdfObject, matrix: pdfium.PdfMatrix, layer: int
) -> None:
    filled, stroked, width = ctypes.c_int(), ctypes.c_int(), ctypes.c_float()
    raw.FPDFPath_GetDrawMode(path, filled, stroked)
    raw.FPDFPageObj_GetStrokeWidth(path, width)
    pen = width.value * math.hypot(matrix.c, matrix.d) if stroked else 0
    *rgb, alpha = channels = [ctypes.c_uint() for _ in range(4)]
    raw.FPDFPageObj_GetFillColor(path, *channels)
    for sides in _subpaths(path, matrix):
        box = around(sides)
        straight = [side for side in sides if min(side.width, side.height) < 0.5]
        thickness, extent = sorted((box.width, box.height))
        if thickness > _THICKEST_RULE:
            if filled and alpha:
                drawing.fills.append(Fill(box, tuple(each.value for each in rgb), layer))
            if len(straight) < len(sides):
                drawing.curves.append(box)
            is_blank = not filled or all(each.value == 255 for each in rgb)
            if stroked and is_blank and len(straight) == 4 and 6 < extent < min(16, thickness + 1):
                drawing.squares.append(box)
            if stroked:
                drawing.rules += [_axis(side) for side in straight if side.width + side.height > 2]
        elif extent > 2 and len(sides) < 7 and (stroked or (filled and alpha)):
            drawing.rules.append(_axis(box))
            if thickness + pen <= 2:
                drawing.strokes.append(_axis(box))


def _axis(box: Box) -> Box:
    x, y = (box.left + box.right) / 2, (box.bottom + box.top) / 2
    wide = box.width > box.height
    return Box(box.left, y, box.right, y) if wide else Box(x, box.bottom, x, box.top)


def _subpaths(path: pdfium.PdfObject, matrix: pdfium.PdfMatrix) -> Iterator[list[Box]]:
    """Yields the boxes of each subpath's segments."""
    subpaths: list[list[Box]] = [[]]
    x, y = ctypes.c_float(), ctypes.c_float()
    for index in range(raw.FPDFPath_CountSegments(path)):
        segment = raw.FPDFPath_GetPathSegment(path, index)
        raw.FPDFPathSegment_GetPoint(segment, x, y)
        if raw.FPDFPathSegment_GetType(segment) == raw.FPDF_SEGMENT_MOVETO:
            subpaths.append([])
        point = matrix.on_point(x.value, y.value)
        if math.isfinite(sum(point)):
            subpaths[-1].append(Box(*point, *point))
    return ([around(pair) for pair in pairwise(points)] for points in subpaths if len(points) > 1)
