"""What a reader can't be sure of gets a warning, and code in any container stays as it is."""

import pytest

from tests.corpus.reading import text_of
from tests.formats.test_markdown import cut, texts
from tests.formats.test_xlsx import workbook

LINKED = '<link rel="stylesheet" href="site.css">'
BOLD = {"bold": True}


@pytest.mark.parametrize("marker", ["- ", "1. "])
@pytest.mark.parametrize("closing", ["   ```\n", "```\n", ""])
def test_a_fence_after_a_lists_marker_makes_no_code_of_what_follows(tmp_path, marker, closing):
    page = f"{marker}```sh\n   # row\n\n   <!-- kept -->\n{closing}\n# Fares\n\n"
    found = cut(tmp_path, page + "Pay ~~15~~ 18 <!-- secret --> crowns. " * 8, words=10)
    assert "# row\n\n   <!-- kept -->" in found[0][1]
    assert (found[-1][0], found[-1][1][-14:]) == ("Fares", "Pay 18 crowns.")


def test_code_in_a_block_quote_loses_nothing(tmp_path):
    code = "> ~~~\n> <!-- mark --> calls[0](a)\n> ~~~"
    assert texts(tmp_path, f"{code}\n\nRow. <!-- secret -->") == [f"{code}\n\nRow."]


@pytest.mark.parametrize(
    ("head", "attributes", "warns"),
    [
        (LINKED, 'class="d-none"', True),
        ("<style>p[data-old] {display: none}</style>", "data-old", True),
        ("<style>p + .old {text-decoration: line-through}</style>", 'class="old"', True),
        (LINKED, 'class="hidden md:block"', False),
        (LINKED, 'class="price"', False),
        ("<style>p[data-old], .menu + p {display: none}</style>", "", False),
    ],
)
def test_text_that_an_unapplied_style_may_hide_gets_a_warning(
    tmp_path, caplog, head, attributes, warns
):
    page = f"<head>{head}</head><p>Pay 18.</p><p {attributes}>Pay 15.</p>"
    assert text_of(tmp_path, "a.html", page) == "Pay 18.\n\nPay 15."
    assert ("may hide or strike through: 'Pay 15.'" in caplog.text) == warns


@pytest.mark.parametrize(
    ("header", "warns"),
    [
        ([[None, "North", None, "South"], ["Boat", "Oars", "Sails", "Oars", "Sails"]], True),
        ([["Fleet report", None, None, None, "Draft"]], True),
        ([["Boat", "Oars", "Sails", "Masts"]], False),
    ],
)
def test_a_header_that_leaves_columns_unnamed_gets_a_warning(tmp_path, caplog, header, warns):
    rows = [[(cell, BOLD) if cell else None for cell in row] for row in header]
    text_of(tmp_path, "a.xlsx", workbook(Fleet=[*rows, ["Ash", 1, 2, 3, 4], ["Elm", 5, 6, 7, 8]]))
    assert ("sheet 'Fleet': a header" in caplog.text) == warns
