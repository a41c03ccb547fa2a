"""Writes small PDFs."""

import pytest

from lorakiln.formats.pdf import reader, worker

SCAN = "q 600 0 0 780 0 0 cm BI /W 1 /H 1 /BPC 8 /CS /G ID x EI Q "
FERRY, ASH = "Oskar rows the ferry over Hollow Brook every day.", "They are long, and made of ash."


def line(text, y, size=10, x=50, font="F"):
    """The fonts are F, B for bold, and U, in which letters stand for the file's `signs`."""
    return f"BT /{font} 1 Tf {size} 0 0 {size} {x} {y} Tm ({text}) Tj ET "


def lines(*texts, top=700, x=50):
    return "".join(line(text, top - 12 * number, x=x) for number, text in enumerate(texts))


def raised(text, rise=0.4):
    """Goes inside the text of a `line`."""
    return f") Tj /F 0.65 Tf {rise} Ts ({text}) Tj /F 1 Tf 0 Ts ("


def rule(x0, y0, x1, y1):
    return f"{x0} {y0} m {x1} {y1} l S "


def cells(rows, top=700, by_column=False):
    """Columns are 100 points wide from x = 50, and rows 20 high. `top` is the upper edge."""
    places = [(y, x) for y, row in enumerate(rows) for x, text in enumerate(row) if text]
    places.sort(key=lambda place: place[::-1] if by_column else place)
    return "".join(line(rows[y][x], top - 14 - 20 * y, x=54 + 100 * x) for y, x in places)


def grid(rows, top=700):
    right, bottom = 50 + 100 * len(rows[0]), top - 20 * len(rows)
    across = "".join(rule(50, y, right, y) for y in range(bottom, top + 1, 20))
    return (
        cells(rows, top)
        + across
        + "".join(rule(x, top, x, bottom) for x in range(50, right + 1, 100))
    )


def widget(x, y, entries, width=100):
    return f"/Subtype/Widget/T(f{x}-{y})/Rect[{x} {y - 3} {x + width} {y + 10}]{entries}"


def pdf(*pages, bookmark=None, trailer="", annotations=(), signs=None, signs_font="Helvetica"):
    """The bookmark leads to the first page, which also has the annotations."""
    kids = " ".join(f"{7 + 2 * number} 0 R" for number in range(len(pages)))
    notes = " ".join(f"{7 + 2 * len(pages) + number} 0 R" for number in range(len(annotations)))
    form = f"/AcroForm<</Fields[{notes}]>>" * any("Widget" in each for each in annotations)
    pairs = [f"<{ord(k):02x}> <{v.encode('utf-16-be').hex()}>" for k, v in (signs or {}).items()]
    cmap = f"{len(pairs)} beginbfchar {' '.join(pairs)} endbfchar"
    font = "<</Type/Font/Subtype/Type1/BaseFont/"
    widths = f"/FirstChar 32/LastChar 126/Widths[{'500 ' * 95}]"
    fonts = f"/F 3 0 R/B{font}Helvetica-Bold>>/U{font}{signs_font}{widths}/ToUnicode 6 0 R>>"
    objects = [
        f"<</Type/Catalog/Pages 2 0 R{'/Outlines 4 0 R' if bookmark else ''}{form}>>",
        f"<</Type/Pages/Count {len(pages)}/Kids[{kids}]/MediaBox[0 0 612 792]>>",
        f"{font}Helvetica>>",
        "<</First 5 0 R/Last 5 0 R>>",
        f"<</Title({bookmark})/Parent 4 0 R/Dest[7 0 R/Fit]>>",
        f"<</Length {len(cmap)}>>stream\n{cmap}\nendstream",
    ]
    for number, page in enumerate(pages):
        contents = f"/Contents {len(objects) + 2} 0 R/Annots[{'' if number else notes}]"
        objects.append(f"<</Type/Page/Parent 2 0 R/Resources<</Font<<{fonts}>>>>{contents}>>")
        objects.append(f"<</Length {len(page)}>>stream\n{page}\nendstream")
    objects += [f"<</Type/Annot{entries}>>" for entries in annotations]
    data, table = "%PDF-1.4\n", f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, body in enumerate(objects, start=1):
        table += f"{len(data):010} 00000 n \n"
        data += f"{number} 0 obj\n{body}\nendobj\n"
    end = f"trailer<</Size {len(objects) + 1}/Root 1 0 R{trailer}>>\nstartxref\n{len(data)}\n%%EOF"
    return (data + table + end).encode()


def converted(*pages, **options):
    """Reads the PDF in this process, which is many times quicker than starting another."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reader, "pdf_pages", lambda data: list(worker._pages(data)))
        return reader.read_pdf(pdf(*pages, **options))


def text(*pages, **options):
    return converted(*pages, **options).text.strip()
