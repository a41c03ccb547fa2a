"""Replaces fields and form controls by the values that Word shows for them."""

import re
from dataclasses import dataclass, field

from lxml.etree import _Element as Element

from lorakiln.formats.docx import package as xml
from lorakiln.formats.docx.package import W
from lorakiln.formats.symbol_fonts import CHECKED, UNCHECKED

_W14 = "{http://schemas.microsoft.com/office/word/2010/wordml}"
_SYMBOL = re.compile(r'SYMBOL\s+(\d{1,5})\s+\\f\s+"([^"]+)"')


@dataclass
class _Field:
    start: Element
    code: list[Element] = field(default_factory=list)
    """The elements of the instruction, which may hold the results of inner fields."""
    is_separated: bool = False
    has_result: bool = False


def resolve_fields(root: Element) -> None:
    for control in list(root.iter(W + "sdt")):
        _resolve_checkbox(control)
    fields: list[_Field] = []
    for each in list(root.iter(W + "fldChar", W + "instrText", W + "t")):
        kind = each.get(W + "fldCharType")
        if kind == "begin":
            fields.append(_Field(each))
        elif fields and kind == "separate":
            fields[-1].is_separated = True
        elif fields and kind == "end":
            _resolve(fields.pop())
        elif waiting := [one for one in fields[-8:] if not one.is_separated]:
            waiting[-1].code.append(each)
        elif fields and (each.text or "").strip():
            fields[-1].has_result = True
    for each in list(root.iter(W + "fldChar", W + "instrText")):
        xml.remove(each)


def _resolve(field: _Field) -> None:
    """Drops the instruction, and writes the value of a field that stores no result."""
    instruction = "".join(each.text or "" for each in field.code).strip()
    for each in field.code:
        each.text = None
    if field.has_result:
        return
    start = field.start
    if (checkbox := xml.child(start, "ffData", "checkBox")) is not None:
        state = xml.value(checkbox, "checked")
        is_checked = xml.is_on(xml.value(checkbox, "default") if state is None else state)
        xml.become_text(start, CHECKED if is_checked else UNCHECKED)
    elif (choices := xml.child(start, "ffData", "ddList")) is not None:
        entries = [xml.value(each) or "" for each in choices.iterchildren(W + "listEntry")]
        chosen = xml.number(xml.value(choices, "result") or xml.value(choices, "default"))
        xml.become_text(start, "".join(entries[chosen : chosen + 1]))
    elif symbol := _SYMBOL.match(instruction):
        start.tag = W + "sym"
        start.attrib.update({W + "char": f"{int(symbol[1]):04X}", W + "font": symbol[2]})
    elif instruction.startswith("MACROBUTTON"):
        xml.become_text(start, " ".join(instruction.split()[2:]))
    elif instruction.startswith("EQ "):
        start.tag = W + "oMath"


def _resolve_checkbox(control: Element) -> None:
    settings = xml.child(control, "sdtPr")
    if settings is None or (checkbox := settings.find(_W14 + "checkbox")) is None:
        return
    state = checkbox.find(_W14 + "checked")
    is_checked = state is not None and xml.is_on(state.get(_W14 + "val", ""))
    settings.remove(checkbox)
    content = xml.properties(control, "sdtContent")
    if (sign := next(content.iter(W + "t", W + "sym"), None)) is None:
        sign = xml.add(xml.add(next(content.iter(W + "p"), content), "r"), "t")
    xml.become_text(sign, CHECKED if is_checked else UNCHECKED)
