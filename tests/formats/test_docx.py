import io
import zipfile

import pytest

from tests.corpus.reading import refusal, text_of, titled_passages

W = 'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main"'
STYLES = {"Titel": "Title", "berschrift1": "heading 1", "berschrift2": "heading 2"}
"""As a German Word names them."""


def docx(body, prolog=""):
    styles = "".join(
        f'<w:style w:type="paragraph" w:styleId="{id}"><w:name w:val="{name}"/></w:style>'
        for id, name in STYLES.items()
    )
    with zipfile.ZipFile(sink := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        document = f"{prolog}<w:document {W}><w:body>{body}</w:body></w:document>"
        archive.writestr("word/document.xml", document)
        archive.writestr("word/styles.xml", f"<w:styles {W}>{styles}</w:styles>")
    return sink.getvalue()


def paragraph(text, style=None):
    properties = f'<w:pPr><w:pStyle w:val="{style}"/></w:pPr>' if style else ""
    return f"<w:p>{properties}<w:r><w:t>{text}</w:t></w:r></w:p>"


def test_the_title_and_headings_give_titles(tmp_path):
    body = [
        paragraph("Manual", "Titel"),
        paragraph("Boats", "berschrift1"),
        paragraph("Oskar rows the ferry over Hollow Brook every day."),
        paragraph("Oars", "berschrift2"),
        paragraph("They are long, and are made of seasoned ash."),
    ]
    assert titled_passages(tmp_path, "a.docx", docx("".join(body))) == [
        ("Manual > Boats", "Oskar rows the ferry over Hollow Brook every day."),
        ("Manual > Boats > Oars", "They are long, and are made of seasoned ash."),
    ]


def test_tables_are_rows_and_tracked_changes_are_accepted(tmp_path):
    row = f"<w:tr><w:tc>{paragraph('Oar')}</w:tc><w:tc>{paragraph('3 m')}</w:tc></w:tr>"
    changes = (
        "<w:p><w:del><w:r><w:delText>Old</w:delText></w:r></w:del>"
        "<w:ins><w:r><w:t>New</w:t></w:r></w:ins></w:p>"
    )
    data = docx(f"<w:tbl>{row}{row}</w:tbl>{changes}")
    assert text_of(tmp_path, "a.docx", data) == "| Oar | 3 m |\n| Oar | 3 m |\n\nNew"


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: b"\xd0\xcf\x11\xe0" + bytes(99), "encrypted"),
        (lambda: docx("")[:-30], "damaged"),
        (lambda: docx("<w:p>"), "damaged"),
        (lambda: docx("").replace(b"word/document", b"xl/a/workbook"), "main document"),
        (lambda: docx("<w:p/>" * 4_000_000), "times its size"),
        (lambda: docx("<w:sdt>" * 300 + "</w:sdt>" * 300), "XML is nested too deeply"),
        (lambda: docx("&a;", '<!DOCTYPE d [<!ENTITY a "b">]>'), "entities"),
    ],
)
def test_an_unreadable_document_says_why(tmp_path, make, cause):
    assert cause in refusal(tmp_path, "a.docx", make())
