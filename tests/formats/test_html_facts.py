import pytest

from lorakiln.formats.html.reader import read_html


def read(page):
    return read_html(iter([page.encode()]))


def table(*rows):
    """A cell is its text, or its whole markup."""
    cells = (
        "".join(c if c.startswith(("<td", "<th")) else f"<td>{c}" for c in row) for row in rows
    )
    return f"<table><tr>{'<tr>'.join(cells)}</table>"


def test_a_merged_cell_is_repeated_under_each_column_and_in_each_row():
    found = read(
        table(
            ["<th rowspan=2>Pier", "<th colspan=2>Fare", "<th rowspan=2>Dog"],
            ["<th>Day", "<th>Night"],
            ["<td colspan=99>Summer"],
            ["Ash", "<td rowspan=2>5", "", "<td rowspan=0>1"],
            ["Elm", "8"],
            ["Oak"],
        )
    )
    header = ["| Pier | Fare | Fare | Dog |", "| Pier | Day | Night | Dog |"]
    rows = ["| Summer |", "| Ash | 5 |  | 1 |", "| Elm | 5 | 8 | 1 |", "| Oak |  |  | 1 |"]
    assert found.text.split("\n") == header + rows
    assert found.table_headers == set(header)


def test_a_merged_cell_ends_with_its_section():
    page = "<table><thead><tr><th rowspan=3>Pier<th>Fare<tbody><tr><td>Ash<td>5</table>"
    assert read(page).text == "| Pier | Fare |\n| Ash | 5 |"


@pytest.mark.parametrize(
    ("rows", "headers"),
    [
        ([["Pier", "Day", "Night"], ["Ash", "5", "8"]], 1),
        ([["", "2023", "2024"], ["Ash", "5", "8"]], 1),
        ([["Pier", "Fare"], ["Ash", "5"], ["Elm", "8"]], 1),
        ([["<b>Pier</b>", "<b>Keeper</b>"], ["Ash", "Oskar"]], 1),
        ([["<h3>Pier</h3>", "<h3>Keeper</h3>"], ["Ash", "Oskar"]], 1),
        ([["<td colspan=2>Fares"], ["<th>Pier", "<th>Day"], ["Ash", "5"], ["<th>All", "<th>5"]], 2),
        ([["", "<td colspan=2>Fare"], ["Pier", "Day", "Night"], ["Ash", "5", "8"]], 2),
        ([["Name", "Heron"], ["Length", "9 m"], ["Owner", "Oskar"]], 0),
        ([["<th colspan=2>Boat"], ["<th>Name", "Heron"], ["<th>Length", "9"]], 0),
        ([["Ash", "5", "8"], ["Elm", "6", "9"]], 0),
    ],
)
def test_only_the_lines_that_name_columns_are_headers(rows, headers):
    found = read(table(*rows))
    assert found.text.count("\n") + 1 == len(rows)
    assert found.table_headers == set(found.text.split("\n")[:headers])


@pytest.mark.parametrize(
    ("icon", "text"),
    [
        ('<img src=a.png alt="On request">', "On request"),
        ('<i class="fa fa-x" title="Never"></i>', "Never"),
        ('<svg aria-label="Soon"><path/></svg>', "Soon"),
        ("<svg><title>Soon</title></svg>", "Soon"),
        ("<svg></svg><span class=sr-only>Not offered</span>", "Not offered"),
        ('<span class=material-icons aria-label="No">close</span>', "No"),
        ('<td aria-label="Soon"><svg></svg>', "Soon"),
        ('<i class="fa fa-check"></i>', "\u2713"),
        ('<img alt="Partly"><sup>2</sup>', "Partly ^2"),
        ('<img alt="No"> on Sundays', "No on Sundays"),
        ('<img alt="Flag of Peru"> Peru', "Peru"),
        ('<td style="visibility:hidden">9', ""),
        ("<td><s>9</s>", ""),
    ],
)
def test_a_cell_says_what_its_icon_says(icon, text):
    found = read(table(["<th>Pier", "<th>Dogs", "<th>Fare"], ["Ash", icon, "5"]))
    assert (found.text.split("\n")[1], found.warnings) == (f"| Ash | {text} | 5 |", ())


@pytest.mark.parametrize(
    ("page", "text"),
    [
        ("It is <del>4</del><ins>6</ins> <strike>kg</strike>g", "It is 6 g"),
        ('<b style="text-decoration: underline LINE-THROUGH">4</b>6', "6"),
        (
            "<style>p .was, q {text-decoration-line: line-through}</style><p><b class=was>4</b>6",
            "6",
        ),
        (
            "<style>.a {display: none} #b {display: inline}</style>"
            "<b class=a>4</b><b class=a id=b>6",
            "6",
        ),
        ("<style>@media print {.a {display: none}}</style><b class=a>6", "6"),
        ("<style>.a {display: none} .a.on {display: block}</style><p class=a>6", "6"),
        ("<p hidden=true>4</p><div class=faq><p class=faq-draft hidden>5</p>6</div>", "6"),
        (
            "<button aria-controls=a>Dogs</button><div id=a hidden>Yes.</div>"
            "<h3><button aria-expanded=false>Cats</button></h3><p style='display:none'>No.</p>"
            "<details><summary>Hens?</summary>Caged.</details>"
            "<dl><dt>Geese?<dd hidden>Never.</dl>",
            "Dogs\n\nYes.\n\n### Cats\n\nNo.\n\nHens?\n\nCaged.\n\nGeese?\n\nNever.",
        ),
        (
            "<button role=tab aria-controls=a>Day</button><button role=tab id=t>Night</button>"
            "<div role=tabpanel id=a>5</div><div role=tabpanel aria-labelledby=t hidden>8</div>",
            "Day\n\n5\n\nNight\n\n8",
        ),
        ("<button aria-controls=m>Piers</button><ul id=m hidden><li><a href=a>Ash</a></ul>6", "6"),
        ("<input type=radio>Yes<input type=radio checked>No", "\u2610 Yes \u2612 No"),
        ("<span role=checkbox aria-checked=true></span>Oars", "\u2612 Oars"),
        ("Boat<input value=Heron><input type=password value=x><input placeholder=y>", "Boat Heron"),
        ("Pier<select><option>Ash<option selected>Elm</select>", "Pier Elm"),
        ("<input type=checkbox class=menu-toggle>6", "6"),
        ("<ol type=a start=26><li>x<li><s>y</s><li>z<li value=2>w</ol>", "z. x\nab. z\nb. w"),
        ("<ol reversed type=I><li>x<li hidden>y<li>z</ol>", "II. x\nI. z"),
        ("<style>ol ol {list-style: lower-roman}</style><ol><li>x<ol><li>y", "1. x\n   i. y"),
        (
            '<style>li::before {content: counters(n, ".") " "}</style><ol><li>x<ol><li>y<li>z',
            "1 x\n  1.1 y\n  1.2 z",
        ),
        ("<ol start=3><li><h2>Fares</h2>x</ol>", "## 3. Fares\nx"),
        (table(["Steps", "<ol><li>Row<li>Moor</ol>"]), "| Steps | 1. Row 2. Moor |"),
        (
            "10<sup>-3</sup> 2<sup>n</sup> 2<sup>n+1</sup> 10<sup>2</sup>5",
            "10^-3 2^n 2^(n+1) 10^2 5",
        ),
        ("1<sup>st</sup> H<sub>2</sub>O 7<sup>[1]</sup> 11<sub>2</sub>", "1st H2O 7[1] 11_2"),
        ("12<sup><a href=#n>3</a></sup> 12<a class=footnote-ref href=#n>3</a>", "12[3] 12 3"),
        ('10<span style="vertical-align:super">5</span>', "10^5"),
        ("<math><msup><mn>10</mn><mn>5</mn></msup></math>", "10^5"),
        ("<h2>Oars<div>They are long.</div><h3>Ash</h3>", "## Oars\n\nThey are long.\n\n### Ash"),
        ("<h2><div>Oars</div> <div>of ash</div></h2>", "## Oars of ash"),
        (
            "<div role=table><div role=row><div role=cell></div><div role=cell>5",
            "|  | 5 |",
        ),
    ],
)
def test_a_page_reads_as_a_browser_shows_it(page, text):
    assert read(page).text == text


def test_an_open_heading_does_not_swallow_the_page():
    text = read("<h1>Oars<br>" + "They are long. " * 50).text
    assert text.startswith("# Oars\n\nThey are long.")


def test_posts_keep_their_headers_where_a_page_has_no_h1():
    posts = "<div><header><h2>Post</h2></header>Text</div>" * 3
    assert read(f"<header>Site</header>{posts}").text == "\n\n".join(["## Post\n\nText"] * 3)


@pytest.mark.parametrize(
    ("page", "warning"),
    [
        ("Half: <math><mfrac><mn>1</mn><mn>2</mn></mfrac></math>", "equations"),
        (table(["Pier", "Dogs"], ["Ash", "<img src=7.png>"]), "icons without a text"),
        ("Fares <s>" + "are low. " * 50, "struck"),
    ],
)
def test_lost_text_is_warned_of(page, warning):
    (found,) = read(page).warnings
    assert warning in found


@pytest.mark.parametrize("first", ["<th>a", "<th rowspan=9999>a", "<th colspan=9999>a"])
@pytest.mark.parametrize("row", ["<tr><td>b", "<tr><td>b<td colspan=99999999>c"])
def test_a_wide_table_of_short_rows_stays_small(first, row):
    page = f"<table><tr>{first * 400}{row * 400}</table>"
    assert len(read(page).text) < 3 * len(page)


@pytest.mark.parametrize(
    "year",
    [
        '<td colspan=2><div><span style="font-weight:700">{}</span></div>',
        '<td colspan=2><p style="font: bold 10pt serif">{}</p>',
        '<td colspan=2><font style="font-weight:bold">{}</font>',
        "<td><td>{}",
    ],
)
def test_a_header_is_found_among_columns_that_only_make_room(year):
    header = ["Costs", "&nbsp;", year.format(2029), "", "", year.format(2028), ""]
    rows = [[name, "", "€", "1,200", "", "", "€", "950", ""] for name in ("Clay", "Gas", "Rent")]
    found = read(table(header, *rows))
    assert found.table_headers == {found.text.split("\n")[0]}
