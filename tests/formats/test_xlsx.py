import io
import zipfile
from datetime import date, datetime, timedelta

import pytest
import xlsxwriter

from lorakiln.corpus.readers import read_file
from lorakiln.corpus.scan import scan
from lorakiln.corpus.sources import lone_file
from lorakiln.formats.xlsx.number_formats import shown_number
from lorakiln.schemas.config import Chunking, Reading
from tests.corpora import write
from tests.corpus.reading import read, refusal


def workbook(change=None, **sheets):
    """A cell is a value, or a value and its format. `change` gets the last sheet."""
    with xlsxwriter.Workbook(sink := io.BytesIO(), {"in_memory": True}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for y, row in enumerate(rows):
                for x, cell in enumerate(row):
                    value, style = cell if isinstance(cell, tuple) else (cell, None)
                    sheet.write(y, x, value, style and book.add_format(style))
        if change:
            change(sheet, book.add_format)
    return sink.getvalue()


def lines(folder, rows, change=None):
    """The sheet's lines, with a star before those that name columns."""
    write(folder, {"a.xlsx": workbook(change, Sheet=rows)})
    (document,) = read_file(lone_file(str(folder / "a.xlsx")), Reading())
    found = filter(None, document.text.split("\n")[1:])
    return ["*" * (line in document.table_headers) + line for line in found]


@pytest.mark.parametrize(
    ("value", "code", "shown"),
    [
        (0.1 + 0.2, "General", "0.3"),
        (4006381333931.0, "General", "4006381333931"),
        (0.00001, "General", "0.00001"),
        (0.125, "0%", "13%"),
        (2.675, "0.00", "2.68"),
        (-0.001, "0.0", "0.0"),
        (501, "00000", "00501"),
        (5551234, "[<=9999999]###-####;(###) ###-####", "555-1234"),
        (-1234.5, '"£"#,##0.00', "-£1,234.50"),
        (1234.5, "#,##0.00\\ [$€-407]", "1,234.50 €"),
        (-1234, "#,##0_);[Red](#,##0)", "(1,234)"),
        (-12, "0;[Red]0", "-12"),
        (0, '0;-0;"none"', "none"),
        (7, ";;;", ""),
        (2_500_000, '0.0,," m"', "2.5 m"),
        (3, '0 "days"', "3 days"),
        (0.00012, "0.0E+00", "1.2E-04"),
        (1.25, "# ?/?", "1 1/4"),
        (46085, "dddd, d mmmm yyyy", "Wednesday, 4 March 2026"),
        (46085.75, "dd/mm/yy h:mm AM/PM", "04/03/26 6:00 PM"),
        (1.5, "[h]:mm", "36:00"),
        (61.5 / 86400, "mm:ss.0", "01:01.5"),
        (1e9, "yyyy", "1000000000"),
    ],
)
def test_a_number_reads_as_its_format_shows_it(value, code, shown):
    assert shown_number(value, code) == shown


def test_cells_read_as_shown_and_a_date_in_the_readers_own_order_is_iso(tmp_path):
    row = [
        (date(2026, 3, 4), {"num_format": 14}),
        (datetime(2026, 3, 4, 9, 30), {"num_format": 22}),
        (timedelta(hours=30), {"num_format": 46}),
        (-5, {"num_format": 44}),
        True,
        "a | b\nc",
        ("ü", {"font_name": "Wingdings"}),
    ]
    assert lines(tmp_path, [row]) == [
        "| 2026-03-04 | 2026-03-04 09:30 | 30:00:00 | $(5.00) | TRUE | a \\| b c | ✓ |"
    ]


def test_struck_text_is_left_out_and_a_superscript_joins_no_number(tmp_path):
    def change(sheet, style):
        sheet.write_rich_string("B1", style({"font_strikeout": True}), "15", "18 crowns")
        sheet.write_rich_string("C1", "10", style({"font_script": 1}), "5", " hours")

    rows = [["Fare", None, None, (15, {"font_strikeout": True})]]
    assert lines(tmp_path, rows, change) == ["| Fare | 18 crowns | 10^5 hours |"]


def test_merged_and_blank_cells_keep_their_columns(tmp_path):
    def change(sheet, _):
        for span, text in {"A1:D1": "Fares", "A2:A3": "Port", "B2:C2": "Person"}.items():
            sheet.merge_range(span, text)
        sheet.merge_range("D4:D5", 2)

    rows = [[], [None, None, None, "Bicycle"], [None, "adult", "child"], ["North", None, 6]]
    assert lines(tmp_path, [*rows, ["South", 12, 7]], change) == [
        "Fares",
        "*| Port | Person | Person | Bicycle |",
        "*| Port | adult | child |  |",
        "| North |  | 6 | 2 |",
        "| South | 12 | 7 | 2 |",
    ]


def test_a_gap_ends_a_table_only_before_another_header(tmp_path):
    rows = [["Port", "Fare"], ["North", 9], [], ["South", 7], [], ["Boat", "Seats"], ["Tern", 4]]
    assert lines(tmp_path, [*rows, [], ["# of seats may vary"]]) == [
        *("*| Port | Fare |", "| North | 9 |", "| South | 7 |"),
        *("*| Boat | Seats |", "| Tern | 4 |", "\\# of seats may vary"),
    ]


def test_a_table_beside_another_has_its_own_header(tmp_path):
    rows = [["Port", "Fare"], ["North", 9], ["South", 7, None, "Boat", "Seats"]]
    assert lines(tmp_path, [*rows, ["East", 5, None, "Tern", 4]])[-3:] == [
        *("| East | 5 |", "*| Boat | Seats |", "| Tern | 4 |")
    ]


def test_keys_and_values_have_no_header_unless_the_sheet_marks_one(tmp_path):
    rows = [["Owner", "Harbour Office"], ["Berth", "B17"]]
    assert lines(tmp_path, rows)[0] == "| Owner | Harbour Office |"
    assert lines(tmp_path, rows, lambda sheet, _: sheet.freeze_panes(1, 0))[0][0] == "*"


def test_what_is_hidden_or_uncomputed_is_left_out_with_a_warning(tmp_path, caplog):
    def change(sheet, _):
        sheet.set_row(2, options={"hidden": True})
        sheet.set_column("B:C", options={"hidden": True})
        sheet.write_formula("D2", "=1+1", value=2)
        sheet.write_formula("D4", "=1+2", value="")
        sheet.write_formula("E4", "=1+3")  # saved as 0
        sheet.insert_textbox("F1", "Closed in May")

    rows = [["Port", "x", "y", "Fare"], ["North"], ["Secret"], ["South"]]
    assert lines(tmp_path, rows, change) == ["*| Port | Fare |", "| North | 2 |", "| South |  |"]
    for part in ("hidden rows 3", "hidden columns B, C", "formulas in D4, E4", "text boxes"):
        assert part in caplog.text
    book = workbook(lambda sheet, _: sheet.hide(), One=[["a"]], Two=[["b"]], Draft=[["c"]])
    assert read(tmp_path, "b.xlsx", book) == ([("b.xlsx", "", "# One\n\na\n\n# Two\n\nb")], [])
    assert "hidden sheets 'Draft'" in caplog.text


def test_a_wide_sheet_of_short_rows_names_each_value(tmp_path):
    rows = [[f"c{n}" for n in range(200)], *([f"r{n}", n] for n in range(200))]
    assert lines(tmp_path, rows)[7] == "- c0: r7; c1: 7"


def test_a_colour_that_only_excel_accepts_fails_nothing(tmp_path):
    source = zipfile.ZipFile(io.BytesIO(workbook(A=[[("Tar", {"font_color": "#123456"})]])))
    with zipfile.ZipFile(sink := io.BytesIO(), "w") as copy:
        for name in source.namelist():
            copy.writestr(name, source.read(name).replace(b"FF123456", b"automatic"))
    assert read(tmp_path, "a.xlsx", sink.getvalue()) == ([("a.xlsx", "", "# A\n\nTar")], [])


def test_sheets_with_ids_and_texts_give_rows(tmp_path):
    book = workbook(
        Boats=[["Export"], ["ID", "Text"], [1, "A tern."], [None, "No id."]],
        Ports=[["id", "title", "text"], [1, "North", "It is deep."]],
        About=[["Week", "Content"], [1, "Knots"]],
    )
    documents, (problem,) = read(tmp_path, "a.xlsx", book)
    assert documents == [
        ("1", "", "A tern."),
        ("Ports/1", "North", "It is deep."),
        ("a.xlsx", "", "# About\n\n| Week | Content |\n| 1 | Knots |"),
    ]
    assert "sheet 'Boats', line 4" in problem.message


def test_questions_are_baked_only_when_asked(tmp_path, caplog):
    book = workbook(FAQ=[["id", "Question", "Answer"], ["q", "When?", "At nine."]])
    assert read(tmp_path, "a.xlsx", book) == ([], [])
    assert "source.text_column=answer" in caplog.text
    assert read(tmp_path, "a.xlsx", book, text_column="answer")[0] == [("q", "", "At nine.")]


@pytest.mark.parametrize("name", ["a.xlsx", "a.pptx"])
def test_a_damaged_or_encrypted_file_is_refused(tmp_path, name):
    assert "damaged" in refusal(tmp_path, name, b"id,text")
    assert "encrypted" in refusal(tmp_path, name, b"\xd0\xcf\x11\xe0" + bytes(99))


def test_the_lock_files_of_open_documents_are_passed_over(tmp_path, caplog):
    write(tmp_path, {"a.md": "Text.", "~$a.xlsx": b"\3ann", "sub/~$b.DOCX": b"\3ann"})
    with scan([tmp_path], Chunking(method="none", words=10), Reading()) as corpus:
        assert (list(corpus.documents), corpus.problems, caplog.text) == (["a.md"], [], "")
