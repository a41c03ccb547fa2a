"""Leaves in each run what Word shows of it: nothing if hidden or struck, and symbols as such."""

from lxml.etree import _Element as Element

from lorakiln.formats.docx import package as xml
from lorakiln.formats.docx.package import W
from lorakiln.formats.docx.styles import Styles
from lorakiln.formats.symbol_fonts import signs_of

_SYMBOL_FONTS = ("Symbol", "Webdings", "Wingdings", "Wingdings 2", "Wingdings 3")
_UNSEEN = ("vanish", "strike", "dstrike")
_SPACES = {"cr": "br", "ptab": "tab"}  # mammoth knows only the latter, and would join the words


def box(font: str | None, code: int) -> str:
    """Returns the checkbox that a symbol font draws for this code, if it draws one."""
    return signs_of(font, "docx").get(code, "") if font in _SYMBOL_FONTS else ""


def resolve_runs(root: Element, styles: Styles) -> None:
    of_paragraph: dict[Element, str] = {}
    for run in list(root.iter(W + "r")):
        paragraph = next(run.iterancestors(W + "p"), root)
        if paragraph not in of_paragraph:
            of_paragraph[paragraph] = styles.of_paragraph(paragraph)
        own, style = xml.child(run, "rPr"), of_paragraph[paragraph]
        is_empty = all(each is own or (each.tag == W + "t" and not each.text) for each in run)
        if is_empty or any(styles.is_on(own, style, name) for name in _UNSEEN):
            xml.remove(run)
            continue
        position = xml.value(styles.of_run(own, style, "vertAlign"))
        is_raised = xml.number(xml.value(own, "position")) >= 5
        if is_raised and len("".join(run.itertext()).strip()) <= 3:
            position = "superscript"
        is_bold = styles.is_on(own, style, "b")
        fonts = styles.of_run(own, style, "rFonts")
        if own is not None:
            own.clear()  # nothing else reaches the text, and mammoth is slow to read it
        if position:
            xml.add(xml.properties(run, "rPr"), "vertAlign", position)
        if is_bold:
            xml.add(xml.properties(run, "rPr"), "b")
        _resolve_content(run, None if fonts is None else fonts.get(W + "ascii"))


def _resolve_content(run: Element, font: str | None) -> None:
    for each in list(run) if font in _SYMBOL_FONTS else ():
        if each.tag == W + "t":
            for character in each.text or "":
                each.addprevious(_symbol(run, character, font or ""))
            run.remove(each)
    for each in run:
        name = each.tag.removeprefix(W)
        if name in _SPACES:
            each.tag = W + _SPACES[name]
        elif name == "br" and each.get(W + "type") in ("page", "column"):
            xml.become_text(each, " ")
        elif name == "sym" and (sign := box(each.get(W + "font"), int(each.get(W + "char"), 16))):
            xml.become_text(each, sign)


def _symbol(run: Element, character: str, font: str) -> Element:
    """Returns what is typed in a symbol font, where `m` may be a mu, for mammoth to look up."""
    is_itself = font == "Symbol" and character.isascii() and not character.isalpha()
    if character.isspace() or is_itself or ord(character) >> 8 not in (0, 0xF0):
        xml.become_text(text := run.makeelement(W + "t"), character)
        return text
    return run.makeelement(
        W + "sym", {W + "font": font, W + "char": f"F0{ord(character) % 256:02X}"}
    )
