import pytest

from tests.formats.pdfs import (
    ASH,
    FERRY,
    SCAN,
    converted,
    line,
    lines,
    raised,
    rule,
    text,
    widget,
)


@pytest.mark.parametrize(
    ("first", "second", "whole"),
    [
        ("a cost-", "of-living rise", "a cost-of-living rise"),
        ("part KX-", "200 fits", "part KX-200 fits"),
        ("a well-", "known boat", "a well-known boat"),
        ("an FAA-", "approved list", "an FAA-approved list"),
        ("the pre-", "and post-war fleet", "the pre- and post-war fleet"),
        ("re-sign it, and re-", "sign again", "re-sign it, and re-sign again"),
        ("the mainte-", "nance crew", "the maintenance crew"),
        ("the light-", "house", "the lighthouse"),
        ("a cost-effec-", "tive oar", "a cost-effective oar"),
        ("a namespace, or name-", "spaces", "a namespace, or namespaces"),
        ("die Hafenver-", "waltung", "die Hafenverwaltung"),
    ],
)
def test_a_hyphen_at_a_lines_end_stays_only_if_it_is_the_words_own(first, second, whole):
    assert text(lines(first, second)) == whole


@pytest.mark.parametrize(
    ("drawn", "read"),
    [
        (f"It lasts 10{raised(5)} hours.", "It lasts 10^5 hours."),
        (f"It is 10{raised(-6)} of 4 m{raised(2)}.", "It is 10^-6 of 4 m^2."),
        (f"It is 2{raised('n+1')} times.", "It is 2^(n+1) times."),
        (f"It is 3{raised(1)}/2 inches.", "It is 3 1/2 inches."),
        (f"It is 101{raised(2, -0.2)} here.", "It is 101_2 here."),
        (f"On the 1{raised('st')} of May.", "On the 1st of May."),
    ],
)
def test_a_script_never_joins_a_number(drawn, read):
    assert text(line(drawn, 700)).split() == read.split()


def test_a_footnotes_mark_is_told_from_a_power():
    body = line(f"It costs 25{raised(1)} crowns for 10{raised(1)} hours.", 700)
    assert text(body + line(f"{raised(1)}20 for a child.", 60)) == (
        "It costs 25 [1] crowns for 10^1 hours.\n\n[1] 20 for a child."
    )


NORTH = ["The north beacon burns oil and is", "trimmed by the night keeper", "before each tide."]
SOUTH = ["The south beacon runs on batteries", "that are changed by the day crew", "once a month."]
ACROSS = "".join(
    line(north, 700 - 12 * n) + line(south, 700 - 12 * n, x=300)
    for n, (north, south) in enumerate(zip(NORTH, SOUTH, strict=True))
)


@pytest.mark.parametrize(
    "page",
    [ACROSS, lines(*NORTH) + lines(*SOUTH, x=300), lines(*SOUTH, x=300) + lines(*NORTH)],
    ids=["across", "in order", "right first"],
)
def test_columns_are_read_one_after_the_other(page):
    wide = f"{FERRY} {ASH}"
    assert text(line(wide, 730) + page) == "\n\n".join([wide, "\n".join(NORTH), "\n".join(SOUTH)])


def test_heads_and_feet_of_any_size_and_length_are_left_out():
    words = ["ash", "elm", "oak"]
    pages = [
        line("SALTMARSH WORKS", 765, 18)
        + lines("Staff manual", "Revision C", top=750)
        + lines(f"the {word} oars are", f"by the {word} door")
        + lines(f"Page {number} of 3", "Not controlled", top=40)
        for number, word in enumerate(words, start=1)
    ]
    assert text(*pages) == "\n".join(f"the {w} oars are\nby the {w} door" for w in words)


def test_a_head_that_names_its_section_goes_with_its_page_number():
    pages = [
        line(name, 760) + line(str(number), 760, x=500) + lines(f"{name} are", f"{name} were")
        for number, name in enumerate(["Boats", "Oars", "Sails"], start=7)
    ]
    assert text(*pages).split()[::2] == ["Boats", "Boats", "Oars", "Oars", "Sails", "Sails"]


def test_a_numbered_heading_on_each_page_stays():
    pages = [line(f"Chapter {n}", 750, 16) + lines(FERRY, ASH, top=500) for n in (1, 2, 3)]
    assert text(*pages).count("# Chapter") == 3


def test_a_forms_values_follow_their_labels():
    page = line("Boat:", 700) + line("Berth", 700, x=300) + line("Owner", 660) + line("Port", 610)
    fields = [
        widget(100, 700, "/FT/Tx/V(Grey Heron)"),
        widget(340, 700, "/FT/Tx/V(B17)"),
        widget(50, 645, "/FT/Tx/V(Ada Finch)"),
        widget(100, 610, "/FT/Ch/Ff 131072/Opt[[(N)(North)][(S)(South)]]/V(S)"),
        widget(100, 500, "/FT/Tx/F 2/V(hidden)"),
    ]
    assert " ".join(text(page, annotations=fields).split()) == (
        "Boat: Grey Heron Berth: B17 Owner: Ada Finch Port: South"
    )


def test_a_checkbox_shows_its_state():
    page = line("Insured?", 700) + line("Yes", 700, x=135) + line("No", 700, x=195)
    boxes = [widget(120, 700, "/FT/Btn/AS/Off", 12), widget(180, 700, "/FT/Btn/AS/On/V/On", 12)]
    assert text(page, annotations=boxes) == "Insured? ☐ Yes ☒ No"


def test_a_flattened_forms_values_follow_their_labels():
    page = lines("Boat:", "Berth:", "Owner:") + lines("Grey Heron", "B17", "Ada", x=150)
    assert text(page) == "Boat: Grey Heron\nBerth: B17\nOwner: Ada"


LEADERS = lines(*(f"{name} {'. ' * 40}{n}" for n, name in enumerate(["Tea", "Cake", "Soup"], 2)))


def test_a_table_of_contents_is_left_out_and_a_price_list_is_not():
    assert text(line("Contents", 730) + LEADERS) == "Contents"
    assert text(line("Prices", 730) + LEADERS) == "Prices\n\nTea ... 2\nCake ... 3\nSoup ... 4"


@pytest.mark.parametrize("figure", ["$4.2m", "12 million", "1,200 boats", "40% more"])
def test_a_large_figure_is_no_heading(figure):
    page = line("2 Boats", 740, 16) + line(FERRY, 720) + line(figure, 680, 30) + line(ASH, 660)
    assert [each for each in text(page).split("\n") if "#" in each] == ["# 2 Boats"]


def test_a_charts_label_is_no_heading():
    chart = "150 500 30 60 re 200 500 30 90 re f " + line("North", 485, 14, x=160)
    page = line("Boats", 740, 16) + line(FERRY, 720) + chart + line(ASH, 440)
    assert [each for each in text(page).split("\n") if "#" in each] == ["# Boats"]


ARABIC = {"s": "س", "L": "لا", "m": "م"}  # L is a ligature


def test_right_to_left_text_keeps_its_ligatures_numbers_and_brackets():
    page = line("mLs", 700, font="U") + line(r"mLs \(sm\) 125 ms", 688, font="U")
    assert text(page, signs=ARABIC).split("\n") == ["سلام", "سم 125 (مس) سلام"]


def test_a_sign_from_the_symbol_font_is_kept():
    page = line("Take 5 ", 700) + line("m", 700, x=83, font="U") + line("g a day.", 700, x=88)
    assert text(page, signs={"m": "\uf06d"}, signs_font="SymbolMT") == "Take 5 μg a day."


FARE = line("Pay", 700) + line("15", 700, x=72) + line("18 crowns.", 700, x=87)


@pytest.mark.parametrize(
    ("drawn", "notes"),
    [(rule(72, 703, 83, 703), []), ("", ["/Subtype/StrikeOut/Rect[71 697 84 709]"])],
)
def test_struck_text_is_left_out(drawn, notes):
    read = converted(FARE + drawn, annotations=notes)
    assert read.text.strip() == "Pay 18 crowns."
    assert read.warnings == ("left out struck-through text (page 1)",)


@pytest.mark.parametrize("drawn", [rule(72, 698, 83, 698), rule(20, 703, 400, 703)])
def test_an_underline_or_a_gridline_strikes_nothing(drawn):
    assert text(FARE + drawn) == "Pay 15 18 crowns."


@pytest.mark.parametrize(
    "unseen",
    [
        f"q 3 Tr {line(ASH, 600)} Q",
        f"q 1 g {line(ASH, 600)} Q",
        f"{line(ASH, 600)} 45 595 200 16 re f",
        line(ASH, 900),
    ],
    ids=["unpainted", "white", "covered", "off the page"],
)
def test_text_that_cannot_be_seen_is_left_out(unseen):
    read = converted(line(FERRY, 700) + unseen)
    assert read.text.strip() == FERRY
    assert read.warnings == ("left out text that can't be seen (page 1)",)


@pytest.mark.parametrize("under", [f"{SCAN} 3 Tr ", "40 660 400 60 re f 1 g "])
def test_an_ocr_layer_and_white_on_black_stay(under):
    assert text(under + lines(FERRY, ASH)) == f"{FERRY}\n{ASH}"


def test_a_sign_that_its_font_calls_a_digit_gets_a_warning():
    page = line("Sales changed by ) Tj /U 1 Tf (m) Tj /F 1 Tf (5.4% in May.", 700)
    (warning,) = converted(page, signs={"m": "2"}, signs_font="AdvPi").warnings
    assert "may be misread as a digit (page 1)" in warning
    assert not converted(page, signs={"m": "-"}, signs_font="AdvPi").warnings


def test_checkboxes_that_are_drawn_as_shapes_keep_their_ticks():
    labels = line("Dogs allowed:", 700) + line("Yes", 700, x=145) + line("No", 700, x=212)
    boxes = "130 699 10 10 re S 180 699 10 10 re S "
    cross = "180 699 m 190 709 l S 180 709 m 190 699 l S "
    assert text(labels + boxes + cross) == "Dogs allowed: ☐ Yes ☒ No"
    assert text(labels + boxes) == "Dogs allowed: Yes No"


def test_a_forms_answers_in_larger_type_are_no_headings():
    prompt = "Describe in your own words all that was seen on the quay, and by whom, and when:"
    answer = ["The ferry came in at nine and it was tied up by the two men of", "the night crew."]
    page = "".join(
        line(prompt, y, 8) + line(prompt, y - 10, 8) + lines(*answer, top=y - 24)
        for y in (700, 600)
    )
    assert "#" not in text(page)
