import pytest

from tests.formats import pdfs
from tests.formats.pdfs import ASH, FERRY, cells, converted, grid, line, lines, rule

FEATURES = [["Boat", "Oars", "Sail"], ["Ash", "", "no"], ["Elm", "two", ""], ["Oak", "six", "no"]]
BODY = lines(*[FERRY] * 6, top=500, x=160)
SHIFTED = "".join(chr(ord(each) - 29) if each.islower() else each for each in ASH)


def picture(x, y, size=10):
    return f"q {size} 0 0 {size} {x} {y} cm BI /W 1 /H 1 /BPC 8 /CS /G ID x EI Q "


def fraction(x, y):
    return line("12", y + 4, x=x + 3) + rule(x, y, x + 17, y) + line("365", y - 10, x=x)


@pytest.mark.parametrize(
    ("page", "warning"),
    [
        (line("rate =", 600) + fraction(82, 603), "formula"),
        (lines(FERRY) + fraction(200, 603), "formula"),
        (grid(FEATURES) + picture(190, 665), "small pictures"),
        (grid(FEATURES) + "190 670 m 193 665 l 200 675 l S ", "small pictures"),
        (lines("Oars", "Sail", "Keel") + picture(200, 699) + picture(200, 675), "small pictures"),
        (BODY + "BT /F 9 Tf 0 1 -1 0 30 400 Tm (Harbour manual) Tj ET ", "side margin"),
        (BODY + line("Manual", 300, x=560), "side margin"),
        (BODY + line("Night crossings", 470, font="B"), "side margin"),
        (f"q -1 0 0 -1 612 792 cm {lines(FERRY, ASH)} Q", "upside-down"),
        (lines(*[SHIFTED] * 6), "wrong letters"),
    ],
)
def test_a_layout_that_is_misread_gets_a_warning_with_its_page(page, warning):
    (found,) = converted(lines(ASH), page).warnings
    assert warning in found
    assert "(page 2)" in found


@pytest.mark.parametrize(
    "page",
    [
        lines(FERRY, FERRY) + rule(50, 698, 76, 698),
        line("Fares", 700, x=280) + rule(280, 699, 305, 699) + line("2031", 688, x=281),
        cells([["Oars", "120"], ["Sails", "340"], ["Total", "460"]]) + rule(153, 660, 172, 660),
        lines(FERRY, ASH, x=70) + picture(50, 700, 6) + picture(50, 688, 6),
        grid(FEATURES) + picture(500, 740, 24),
        line("Ferry", 512) + line("Crossing", 500) + BODY + line("Harbour manual", 760, x=480),
    ],
    ids=["underline", "title", "total", "bullets", "logo", "terms"],
)
def test_an_ordinary_page_gets_none(page):
    assert converted(page).warnings == ()


def test_a_page_that_is_shown_upright_is_not_upside_down(monkeypatch):
    plain = pdfs.pdf
    rotated = b"/Rotate 180/MediaBox"
    monkeypatch.setattr(pdfs, "pdf", lambda page: plain(page).replace(b"/MediaBox", rotated))
    assert converted(f"q -1 0 0 -1 612 792 cm {lines(FERRY)} Q").warnings == ()
    assert "upside-down" in converted(lines(FERRY)).warnings[0]
