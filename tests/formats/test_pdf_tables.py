import pytest

from tests.formats.pdfs import ASH, FERRY, cells, converted, grid, line, lines, rule, text

HEADER = ["Item", "Ordered", "Delivered", "Returned"]
ROWS = [["Rope", "40", "", ""], ["Tar", "", "12", ""], ["Nails", "", "", "5"]]


def markdown(*rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


@pytest.mark.parametrize(
    "page",
    [grid([HEADER, *ROWS]), cells([HEADER, *ROWS]), cells([HEADER, *ROWS], by_column=True)],
    ids=["ruled", "unruled", "drawn by column"],
)
def test_values_stay_under_their_columns(page):
    read = converted(line(FERRY, 740) + page + line(ASH, 580))
    assert read.text.strip() == f"{FERRY}\n\n{markdown(HEADER, *ROWS)}\n\n{ASH}"
    assert (read.table_headers, read.warnings) == ({markdown(HEADER)}, ())


def test_figures_on_the_right_belong_to_names_on_the_left():
    figures = [line("40", 666, x=235), line("12", 646, x=335), line("5", 626, x=440)]
    names = [line(row[0], 666 - 20 * n, x=54) for n, row in enumerate(ROWS)]
    body = "".join(name + figure for name, figure in zip(names, figures, strict=True))
    assert text(cells([HEADER]) + body) == markdown(HEADER, *ROWS)


def test_a_merged_cell_is_in_each_of_its_places():
    rows = [["Port", "Fare", "", "Bicycle"], ["", "Adult", "Child", ""]]
    rows += [["North", "10", "5", "2"], ["South", "12", "7", ""]]
    frame = "50 620 400 80 re S " + rule(150, 700, 150, 620) + rule(350, 700, 350, 620)
    inner = [(250, 680, 250, 620), (150, 680, 350, 680), (50, 660, 450, 660), (50, 640, 350, 640)]
    assert text(cells(rows) + frame + "".join(rule(*ends) for ends in inner)) == markdown(
        ["Port", "Fare Adult", "Fare Child", "Bicycle"],
        ["North", "10", "5", "2"],
        ["South", "12", "7", "2"],
    )


def test_rows_need_no_rules_between_them():
    rules = "".join(rule(x, 700, x, 620) for x in (150, 250, 350)) + rule(50, 680, 450, 680)
    assert text(cells([HEADER, *ROWS]) + rules) == markdown(HEADER, *ROWS)


def test_a_wrapped_cell_is_one_cell():
    wrapped = line("Lamp", 666, x=54) + lines("Order part KX-", "200 today", top=666, x=154)
    page = cells([["Fault", "Remedy", "Crew"]]) + wrapped + line("Ivy", 666, x=254)
    assert text(page + cells([["Horn", "Call us", "Oak"]], 650)) == markdown(
        ["Fault", "Remedy", "Crew"],
        ["Lamp", "Order part KX-200 today", "Ivy"],
        ["Horn", "Call us", "Oak"],
    )


@pytest.mark.parametrize("draw", [grid, cells])
@pytest.mark.parametrize("repeated", [[], [HEADER]])
def test_a_table_runs_over_pages(draw, repeated):
    more = [["Oars", "8", "", "1"], ["Wicks", "", "3", "2"]]
    first = draw([HEADER, *ROWS], 200) + line("Page 1", 30)
    second = draw([*repeated, *more]) + line(ASH, 500) + line("Page 2", 30)
    read = converted(line(FERRY, 500) + first, second)
    assert read.text.strip() == f"{FERRY}\n\n{markdown(HEADER, *ROWS, *more)}\n\n{ASH}"
    assert read.table_headers == {markdown(HEADER)}


def test_a_key_value_table_has_no_header():
    rows = [["Name", "Grey Heron"], ["Berth", "B17"], ["Length", "12"]]
    read = converted(grid(rows))
    assert (read.text.strip(), read.table_headers) == (markdown(*rows), frozenset())


@pytest.mark.parametrize(
    "rows",
    [
        [["1.", FERRY], ["2.", ASH], ["3.", FERRY]],
        [["Boat:", "Heron"], ["Berth:", "17"], ["Fee:", "4"]],
    ],
)
def test_a_list_in_a_frame_is_no_table(rows):
    assert (
        text(cells(rows) + "40 600 500 120 re S").split() == " ".join(map(" ".join, rows)).split()
    )


def test_figures_without_named_columns_get_a_warning():
    figures = cells([["Rope", "40", "3"], ["Tar", "12", "8"], ["Nails", "5", "9"]])
    (warning,) = converted(line(FERRY, 700), figures).warnings
    assert warning.startswith("a table may be misread (page 2)")


def test_cells_centred_beside_two_rows_belong_to_both():
    page = grid([["Deck", "Berth", "Fee", "Tax"]]) + "50 650 400 30 re S "
    page += "".join(rule(x, 680, x, 650) for x in (150, 250, 350))
    page += line("2", 662, x=54) + line("7", 662, x=154)
    page += lines("10", "20", top=668, x=254) + lines("1", "3", top=668, x=354)
    assert text(page).split("\n")[1:] == ["| 2 | 7 | 10 | 1 |", "| 2 | 7 | 20 | 3 |"]
