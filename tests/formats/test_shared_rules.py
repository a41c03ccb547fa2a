"""Pins where the formats differ in the rules that they share, since a change recuts passages."""

import pytest

from lorakiln.formats.scripts import IN_HTML, IN_HTML_LINK, IN_OFFICE, IN_PDF, superscript
from lorakiln.formats.symbol_fonts import signs_of


@pytest.mark.parametrize(
    ("before", "raised", "html", "link", "office", "pdf"),
    [
        ("10", "5", "^5", "^5", "^5", "^5"),
        ("1", "st", "st", "st", "st", "st"),
        ("2", "ème", "ème", "ème", "^ème", "ème"),
        ("2", "de", "de", "de", "^de", "^de"),
        ("2", "nde", "^nde", "^nde", "^nde", "nde"),
        ("2", "n+1", "^(n+1)", "^n+1", "^(n+1)", "^(n+1)"),
        ("10", "-3", "^-3", "-3", "^-3", "^-3"),
        ("Ferry", "new", "new", "new", "^new", "^new"),
    ],
)
def test_each_format_keeps_its_way_of_writing_raised_text(before, raised, html, link, office, pdf):
    notations = (IN_HTML, IN_HTML_LINK, IN_OFFICE, IN_PDF)
    assert [superscript(before, raised, each) for each in notations] == [html, link, office, pdf]


@pytest.mark.parametrize(
    ("font", "typed", "docx", "office", "pdf"),
    [
        ("Symbol", "ml®", "ml®", "μl→", "μλ®"),
        ("Wingdings", "\uf0fdüqr", "☒üqr", "☒✓☐r", "☒✓☐☐"),
        ("Wingdings 2", "RP*", "☑P☐", "☑✓*", "RP*"),
        ("Arial", "mü", "mü", "mü", "mü"),
    ],
)
def test_each_format_keeps_the_signs_that_it_names(font, typed, docx, office, pdf):
    kinds = ("docx", "office", "pdf")
    assert [typed.translate(signs_of(font, kind)) for kind in kinds] == [docx, office, pdf]
