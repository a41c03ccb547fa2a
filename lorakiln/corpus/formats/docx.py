"""Converts a Word document to Markdown, by way of HTML."""

import io
import zipfile
from typing import IO
from xml.parsers import expat

from lorakiln.corpus import limits
from lorakiln.corpus.formats.converted import Converted
from lorakiln.corpus.formats.html.reader import parse_html
from lorakiln.corpus.formats.html.to_markdown import inline_text, to_markdown

_COMPOUND_FILE = b"\xd0\xcf\x11\xe0"
_CODE_STYLES = ("Code", "Source Code", "HTML Preformatted", "Preformatted Text")
_STYLES = "p[style-name='Title'] => h1.title:fresh\np.Title => h1.title:fresh\n" + "\n".join(
    f"p[style-name='{name}'] => pre:separator('\\n')" for name in _CODE_STYLES
)


def read_docx(data: bytes) -> Converted:
    import mammoth  # slow to import, and often not needed

    if data.startswith(_COMPOUND_FILE):
        raise ValueError("it is encrypted, or in Word's old format; save it as .docx, unprotected")
    try:
        _check_limits(data)
    except (zipfile.BadZipFile, expat.ExpatError) as error:
        raise ValueError(f"it is not a DOCX, or is damaged ({error}); save it again") from None
    converted = mammoth.convert_to_html(
        io.BytesIO(data),
        style_map=_STYLES,
        include_embedded_style_map=False,
        external_file_access=False,
        convert_image=lambda image: [],
    )
    page = parse_html(converted.value)
    for link in page.xpath("//a[contains(@href, 'note-ref-')]"):  # from a note back to the text
        link.drop_tree()
    title = ""
    for heading in page.find_class("title")[:1]:
        title = inline_text(heading)
        heading.drop_tree()
    return Converted(title, to_markdown(page) or title)


def _check_limits(data: bytes) -> None:
    """Checks sizes and nesting. zipfile never unpacks more than a part's stated size."""
    archive = zipfile.ZipFile(io.BytesIO(data))
    limits.check_compression(len(data), sum(part.file_size for part in archive.infolist()))
    markup = [part for part in archive.infolist() if part.filename.endswith((".xml", ".rels"))]
    unpacked = sum(part.file_size for part in markup)
    limits.check_compression(sum(part.compress_size for part in markup), unpacked)
    limits.check_size(unpacked, limits.TEXT)
    for part in markup:
        if part.file_size:
            with archive.open(part) as file:
                _check_xml(file)


def _check_xml(file: IO[bytes]) -> None:
    depth = 0

    def step(change: int) -> None:
        nonlocal depth
        if (depth := depth + change) > limits.NESTING:
            raise limits.too_deep("XML")

    def refuse(*_: object) -> None:
        raise ValueError("its XML declares entities, which Word never does; save it again")

    parser = expat.ParserCreate()
    parser.StartElementHandler = lambda name, attributes: step(1)
    parser.EndElementHandler = lambda name: step(-1)
    parser.EntityDeclHandler = refuse
    while block := file.read(limits.MIB):
        parser.Parse(block)
    parser.Parse(b"", True)
