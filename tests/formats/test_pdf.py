import subprocess

import pytest

from tests.corpus.reading import refusal, text_of, titled_passages
from tests.formats.pdfs import ASH, FERRY, SCAN, grid, line, pdf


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
    assert "a.pdf: skipped scanned page 2: run it through OCR" in caplog.text
    assert "--set source.converter=docling" in caplog.text


def test_a_table_comes_back_from_the_readers_process(tmp_path):
    data = pdf(grid([["Item", "In", "Out"], ["Tar", "", "12"]]))
    assert text_of(tmp_path, "a.pdf", data) == "| Item | In | Out |\n| Tar |  | 12 |"


LOCK = f"/ID[(a)(a)]/Encrypt<</Filter/Standard/V 1/R 2/P -4/O({'o' * 32})/U({'u' * 32})>>"


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (pdf(SCAN, ""), "--set source.converter=docling"),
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
