"""Reads a page's filled form fields, and the strokes that a reviewer put through its text."""

import ctypes
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import pypdfium2 as pdfium
from pypdfium2 import raw

from lorakiln.formats.pdf.content.geometry import Box
from lorakiln.formats.symbol_fonts import CHECKED, UNCHECKED

_UNSEEN = raw.FPDF_ANNOT_FLAG_HIDDEN | raw.FPDF_ANNOT_FLAG_NOVIEW
_BOXES = (raw.FPDF_FORMFIELD_CHECKBOX, raw.FPDF_FORMFIELD_RADIOBUTTON)
_CHOICES = (raw.FPDF_FORMFIELD_COMBOBOX, raw.FPDF_FORMFIELD_LISTBOX)


@dataclass(frozen=True)
class FormField:
    box: Box
    name: str  # it is empty for text typed over the page, which may be a mere comment
    value: str
    is_checkbox: bool = False


def form_fields(page: pdfium.PdfPage, quarters: int) -> Iterator[FormField]:
    for annotation in _annotations(page, raw.FPDF_ANNOT_FREETEXT):
        value = _string(raw.FPDFAnnot_GetStringValue, annotation, b"Contents")
        yield FormField(_box(annotation).turned(quarters), "", value)
    form = page.formenv
    for widget in _annotations(page, raw.FPDF_ANNOT_WIDGET):
        kind = raw.FPDFAnnot_GetFormFieldType(form, widget) if form else -1
        if kind < 0:  # merging PDFs often keeps the widgets and loses the form
            name, value = (_string(raw.FPDFAnnot_GetStringValue, widget, k) for k in (b"T", b"V"))
            is_checkbox = _string(raw.FPDFAnnot_GetStringValue, widget, b"FT") == "Btn"
        elif kind in (*_BOXES, *_CHOICES, raw.FPDF_FORMFIELD_TEXTFIELD):
            name = _string(raw.FPDFAnnot_GetFormFieldAlternateName, form, widget)
            name = name or _string(raw.FPDFAnnot_GetFormFieldName, form, widget)
            value, is_checkbox = _value(form, widget, kind), kind in _BOXES
        else:
            continue
        if is_checkbox:
            state = _string(raw.FPDFAnnot_GetStringValue, widget, b"AS") or value
            value = UNCHECKED if state in ("", "Off") else CHECKED
        yield FormField(_box(widget).turned(quarters), name or "Field", value, is_checkbox)


def strikeouts(page: pdfium.PdfPage, quarters: int) -> Iterator[Box]:
    for annotation in _annotations(page, raw.FPDF_ANNOT_STRIKEOUT):
        count, quad = raw.FPDFAnnot_CountAttachmentPoints(annotation), raw.FS_QUADPOINTSF()
        for index in range(count):
            raw.FPDFAnnot_GetAttachmentPoints(annotation, index, quad)
            xs, ys = (quad.x1, quad.x2, quad.x3, quad.x4), (quad.y1, quad.y2, quad.y3, quad.y4)
            yield Box(min(xs), min(ys), max(xs), max(ys)).turned(quarters)
        if not count:
            yield _box(annotation).turned(quarters)


def _value(form: pdfium.PdfFormEnv, widget: ctypes.c_void_p, kind: int) -> str:
    """Returns what the field shows: a choice's label and not its code, and never a password."""
    if raw.FPDFAnnot_GetFormFieldFlags(form, widget) & raw.FPDF_FORMFLAG_TEXT_PASSWORD:
        return ""
    options = range(raw.FPDFAnnot_GetOptionCount(form, widget) if kind in _CHOICES else 0)
    chosen = [
        _string(raw.FPDFAnnot_GetOptionLabel, form, widget, index)
        for index in options
        if raw.FPDFAnnot_IsOptionSelected(form, widget, index)
    ]
    return ", ".join(chosen) or _string(raw.FPDFAnnot_GetFormFieldValue, form, widget)


def _annotations(page: pdfium.PdfPage, subtype: int) -> Iterator[ctypes.c_void_p]:
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        annotation = raw.FPDFPage_GetAnnot(page, index)
        shown = not raw.FPDFAnnot_GetFlags(annotation) & _UNSEEN
        if shown and raw.FPDFAnnot_GetSubtype(annotation) == subtype:
            yield annotation
        raw.FPDFPage_CloseAnnot(annotation)


def _box(annotation: ctypes.c_void_p) -> Box:
    rect = raw.FS_RECTF()
    raw.FPDFAnnot_GetRect(annotation, rect)
    (left, right), (bottom, top) = sorted((rect.left, rect.right)), sorted((rect.bottom, rect.top))
    return Box(left, bottom, right, top)


def _string(getter: Callable[..., int], *arguments: object) -> str:
    buffer = (ctypes.c_ushort * (getter(*arguments, None, 0) // 2))()
    getter(*arguments, buffer, ctypes.sizeof(buffer))
    return " ".join(bytes(buffer).decode("utf-16-le", "ignore").rstrip("\0").split())
