"""Converts a Word document to Markdown, by way of HTML."""

import io
import zipfile
from xml.parsers import expat

from lorakiln.corpus.formats.converted import Converted
from lorakiln.corpus.formats.html.reader import parse_html
from lorakiln.corpus.formats.html.to_markdown import inline_text, to_markdown
from lorakiln.corpus.formats.ooxml import check_package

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
        check_package(data)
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
