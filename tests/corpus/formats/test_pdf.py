import subprocess

import pytest

from tests.corpus.reading import refusal, text_of, titled_passages

SCAN = "q 600 0 0 780 0 0 cm BI /W 1 /H 1 /BPC 8 /CS /G ID x EI Q"
FERRY, ASH = "Oskar rows the ferry over Hollow Brook every day.", "They are long, and made of ash."


def line(text, y, size=10):
    return f"BT /F 1 Tf {size} 0 0 {size} 50 {y} Tm ({text}) Tj ET "


def pdf(*pages, bookmark=None, trailer=""):
    """The bookmark leads to the first page."""
    kids = " ".join(f"{6 + 2 * number} 0 R" for number in range(len(pages)))
    objects = [
        f"<</Type/Catalog/Pages 2 0 R{'/Outlines 4 0 R' if bookmark else ''}>>",
        f"<</Type/Pages/Count {len(pages)}/Kids[{kids}]/MediaBox[0 0 612 792]>>",
        "<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>",
        "<</First 5 0 R/Last 5 0 R>>",
        f"<</Title({bookmark})/Parent 4 0 R/Dest[6 0 R/Fit]>>",
    ]
    for page in pages:
        contents = f"/Contents {len(objects) + 2} 0 R"
        objects.append(f"<</Type/Page/Parent 2 0 R/Resources<</Font<</F 3 0 R>>>>{contents}>>")
        objects.append(f"<</Length {len(page)}>>stream\n{page}\nendstream")
    data, table = "%PDF-1.4\n", f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, body in enumerate(objects, start=1):
        table += f"{len(data):010} 00000 n \n"
        data += f"{number} 0 obj\n{body}\nendobj\n"
    end = f"trailer<</Size {len(objects) + 1}/Root 1 0 R{trailer}>>\nstartxref\n{len(data)}\n%%EOF"
    return (data + table + end).encode()


def test_larger_type_gives_titles(tmp_path):
    first = line("Boats and", 720, 20) + line("ferries", 698, 20) + line(FERRY, 660)
    data = pdf(first, line("Oars", 720, 14) + line(ASH, 700))
    assert titled_passages(tmp_path, "a.pdf", data) == [
        ("Boats and ferries", FERRY),
        ("Boats and ferries > Oars", ASH),
    ]


def test_a_bookmark_gives_a_title_in_type_of_any_size(tmp_path):
    data = pdf(line("1. Boats", 720) + line(FERRY, 700), bookmark="Boats")
    assert titled_passages(tmp_path, "a.pdf", data) == [("1. Boats", FERRY)]


def test_paragraphs_run_over_pages_without_their_heads_and_numbers(tmp_path):
    def page(number, *lines):
        body = "".join(line(text, y) for text, y in lines)
        return line("Harbour manual", 760) + body + line(f"Page {number}", 30) + " "

    data = pdf(
        page(1, ("One sen-", 700), ("tence and", 688), ("its end.", 676), ("A second runs", 650)),
        page(2, ("over the", 700), ("page.", 688)),
        page(3, ("# A third", 700), ("ends.", 688)),
    )
    assert text_of(tmp_path, "a.pdf", data) == (
        "One sentence and\nits end.\n\nA second runs\nover the\npage.\n\n\\# A third\nends."
    )


def test_scanned_pages_among_others_are_named(tmp_path, caplog):
    assert text_of(tmp_path, "a.pdf", pdf(line(FERRY, 700), SCAN)) == FERRY
    assert "a.pdf (2): run it through OCR" in caplog.text


LOCK = f"/ID[(a)(a)]/Encrypt<</Filter/Standard/V 1/R 2/P -4/O({'o' * 32})/U({'u' * 32})>>"


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (pdf(SCAN, ""), "scanned"),
        (pdf(f"{SCAN} {line('Page 1', 30)}"), "scanned"),
        (pdf(line(FERRY, 700), trailer=LOCK), "encrypted"),
        (pdf(line(FERRY, 700))[:-20], "copy it again"),
        (b"Not a PDF", "not a PDF"),
        (b"", "not a PDF"),
    ],
    ids=range(6),
)
def test_an_unreadable_pdf_says_why(tmp_path, data, cause):
    assert cause in refusal(tmp_path, "a.pdf", data)


@pytest.mark.parametrize(("signal", "cause"), [("KILL", "crashed"), ("ALRM", "takes longer")])
def test_a_reader_that_dies_costs_one_file(tmp_path, monkeypatch, signal, cause):
    run, dying = subprocess.run, ["sh", "-c", f"kill -{signal} $$"]
    monkeypatch.setattr(subprocess, "run", lambda _, **options: run(dying, **options))
    assert cause in refusal(tmp_path, "a.pdf", pdf(line(FERRY, 700)))
