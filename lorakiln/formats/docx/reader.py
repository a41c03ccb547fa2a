"""Converts a Word document to Markdown, by way of mammoth's HTML.

mammoth reads structure, but not what Word computes or hides. So the XML is first rewritten to say
plainly what Word shows.
"""

from dataclasses import replace

from lxml import etree
from lxml.etree import _Element as Element
from lxml.html import HtmlElement

from lorakiln.formats.converted import Converted
from lorakiln.formats.docx import drawings
from lorakiln.formats.docx import package as xml
from lorakiln.formats.docx.fields import resolve_fields
from lorakiln.formats.docx.numbering import NUMBER_STYLE, Numbering
from lorakiln.formats.docx.package import W
from lorakiln.formats.docx.runs import resolve_runs
from lorakiln.formats.docx.styles import Styles
from lorakiln.formats.docx.tables import resolve_table
from lorakiln.formats.html import tree
from lorakiln.formats.html.icons import write_icons
from lorakiln.formats.html.inline import inline_text
from lorakiln.formats.html.lists import MARKER
from lorakiln.formats.html.reader import converted, parse_html
from lorakiln.formats.ooxml import check_package, damaged

_CODE_STYLES = ("Code", "Source Code", "HTML Preformatted", "Preformatted Text")
_STYLE_MAP = [
    "p[style-name='Title'] => h1.title:fresh",
    "p.Title => h1.title:fresh",
    *(f"p[style-name='{name}'] => pre:separator('\\n')" for name in _CODE_STYLES),
    f"r.{NUMBER_STYLE} => data:fresh",
    f"r.{drawings.ICON_STYLE} => picture:fresh",
]
_WRAPPERS = (
    "fldSimple",
    "hyperlink",
    "sdt",
    "sdtContent",
    "customXml",
    "dir",
    "bdo",
    "ruby",
    "rubyBase",
)


def read_docx(data: bytes) -> Converted:
    import mammoth  # slow to import, and often not needed

    check_package(data, ".docx")
    try:
        parts = xml.read_parts(data)
    except etree.XMLSyntaxError as error:
        raise damaged(".docx", error) from None
    warnings = _rewrite(parts)
    result = mammoth.convert_to_html(
        xml.packed(parts), style_map="\n".join(_STYLE_MAP), include_embedded_style_map=False
    )
    if any("w:sym" in each.message for each in result.messages):
        warnings.append("characters of an unknown symbol font were left out")
    page = _page(result.value)
    title = ""
    for heading in page.find_class("title")[:1]:
        title = inline_text(heading)
        tree.drop([heading])
    read = converted(page, title)
    return replace(read, text=read.text or title, warnings=(*warnings, *read.warnings))


def _rewrite(parts: dict[str, Element]) -> list[str]:
    """Rewrites the text and its notes as Word shows them, and returns the warnings."""
    styles = Styles(parts.get("styles"))
    numbering = Numbering(parts.get("numbering"), styles)
    stories = [parts[kind] for kind in ("document", "footnotes", "endnotes") if kind in parts]
    for root in stories:
        drawings.choose_alternatives(root)
        _accept_deletions(root)
        resolve_fields(root)
        etree.strip_elements(root, *(W + name for name in ("sdtPr", "rt", "commentReference")))
        etree.strip_tags(root, *(W + name for name in _WRAPPERS))
        resolve_runs(root, styles)
        drawings.lift_text_boxes(root)
        numbering.write_numbers(root)
    warnings = drawings.unread(stories)
    for root in stories:
        drawings.drop_drawings(root)
        for table in list(root.iter(W + "tbl")):
            resolve_table(table, styles)
        _drop_empty_paragraphs(root)
    if unknown := ", ".join(sorted(numbering.unknown_formats)):
        warnings.append(f"list numbers in the format {unknown} were written as 1, 2, 3")
    return warnings


def _accept_deletions(root: Element) -> None:
    for each in list(root.iter(W + "del", W + "moveFrom")):
        if (parent := each.getparent()).tag == W + "trPr":
            xml.remove(parent.getparent())
        elif parent.tag != W + "rPr":  # mammoth joins a paragraph whose mark is deleted to the next
            xml.remove(each)


def _drop_empty_paragraphs(root: Element) -> None:
    is_joined = False
    for paragraph in list(root.iter(W + "p")):
        is_empty = all(each.tag == W + "pPr" for each in paragraph)
        is_deleted = xml.child(paragraph, "pPr", "rPr", "del") is not None
        if is_empty and (is_deleted or not is_joined):
            xml.remove(paragraph)
        else:
            is_joined = is_deleted


def _page(source: str) -> HtmlElement:
    """Parses mammoth's HTML, and puts the numbers and icons that were passed through in place."""
    page = parse_html(source)
    tree.drop(link for link in page.iter("a") if "note-ref-" in link.get("href", ""))  # ways back
    etree.strip_tags(page, "thead", "tbody")  # Word merges cells across the two
    for row in page.iter("tr"):  # beside other cells, the style Title only makes a value large
        if sum(bool(tree.plain_text(cell)) for cell in row) > 1:
            for heading in row.findall("*/h1[@class]"):
                heading.tag = "p"
                heading.attrib.clear()
    for item in page.iter("li"):
        if item.getparent().tag == "ol" and "note-" not in item.get("id", ""):
            item.set(MARKER, "-")
    for number in list(page.iter("data")):
        label, block = tree.plain_text(number), next(number.iterancestors(*tree.BLOCKS))
        if block.tag == "li":
            block.set(MARKER, label)
        tree.replace(number, "" if block.tag in ("li", "pre") else f"{label} ")
    for item in page.iter("li"):  # mammoth makes up a parent for a list that starts indented
        first = item[0].find("li") if not item.text and len(item) else None
        if first is not None and first.get(MARKER, "1.") != "1." and MARKER not in item.attrib:
            item.set(MARKER, "")
    for icon in list(page.iter("picture")):
        label = tree.plain_text(icon)
        tree.replace(icon, "", "img")
        icon.set("alt", label)
    write_icons(page)
    return page
