import io

from pptx import Presentation
from pptx.chart.data import CategoryChartData
from pptx.enum.chart import XL_CHART_TYPE
from pptx.oxml.ns import qn
from pptx.util import Inches

from lorakiln.formats.pptx.reader import read_pptx

BOX = [Inches(n) for n in (1, 2, 3, 1)]


def slide_of(deck, title="Fares", layout=5):
    slide = deck.slides.add_slide(deck.slide_layouts[layout])
    slide.shapes.title.text = title
    return slide


def text_box(shapes, text, left=1, top=2):
    box = shapes.add_textbox(Inches(left), Inches(top), Inches(3), Inches(1))
    box.text = text
    return box


def read(deck):
    deck.save(sink := io.BytesIO())
    return read_pptx(sink.getvalue())


def test_a_slide_is_a_section_with_columns_in_order_groups_and_notes():
    slide = slide_of(deck := Presentation())
    text_box(slide.shapes, "South", 6, 2)
    text_box(slide.shapes, "7 crowns", 6, 3)
    text_box(slide.shapes, "9 crowns", 1, 3)
    text_box(slide.shapes.add_group_shape().shapes, "North", 1, 2)
    slide.notes_slide.notes_text_frame.text = "Mention May."
    expected = "# Fares\n\nNorth\n\n9 crowns\n\nSouth\n\n7 crowns\n\nNotes:\nMention May."
    assert read(deck).text == expected


def test_struck_text_is_left_out_and_a_superscript_joins_no_number():
    line = slide_of(deck := Presentation(), layout=1).placeholders[1].text_frame.paragraphs[0]
    raised = {"baseline": "30000"}
    runs = [("15", {"strike": "sngStrike"}), ("18 for 10", {}), ("5", raised), (" on the 1", {})]
    for text, style in [*runs, ("st", raised)]:
        run = line.add_run()
        run.text = text
        run.font._element.attrib.update(style)
    assert read(deck).text == "# Fares\n\n- 18 for 10^5 on the 1st"


def test_lists_are_numbered_as_shown():
    frame = slide_of(deck := Presentation(), layout=1).placeholders[1].text_frame
    outer, inner = {"type": "arabicPeriod", "startAt": "3"}, {"type": "alphaLcParenR"}
    for text, level in [("Moor", 0), ("bow", 1), ("stern", 1), ("Pay", 0), ("cash", 1)]:
        line = frame.add_paragraph()
        line.text, line.level = text, level
        line._pPr.append(line._pPr.makeelement(qn("a:buAutoNum"), inner if level else outer))
    assert read(deck).text.endswith("3. Moor\n   a) bow\n   b) stern\n4. Pay\n   a) cash")


def test_a_table_keeps_its_header_and_its_merged_and_blank_cells():
    table = slide_of(deck := Presentation()).shapes.add_table(3, 3, *BOX).table
    for n, text in enumerate(["Port", "Adult", "Child", "North", "9", "", "South", "", "7"]):
        table.cell(*divmod(n, 3)).text = text
    table.cell(1, 1).merge(table.cell(2, 1))
    found = read(deck)
    assert found.text.endswith("| Port | Adult | Child |\n| North | 9 |  |\n| South | 9 | 7 |")
    assert found.table_headers == {"| Port | Adult | Child |"}


def test_a_chart_gives_its_data():
    data = CategoryChartData(number_format="0%")
    data.categories = ["May", "June"]
    data.add_series("Full", [0.25, None])
    data.add_series("Late", [0.1, 0.3])
    shapes = slide_of(deck := Presentation()).shapes
    shapes.add_chart(XL_CHART_TYPE.LINE, *BOX, data).chart.chart_title.text_frame.text = "Trips"
    found = read(deck)
    assert found.text.endswith(
        "Chart: Trips\n\n|  | Full | Late |\n| May | 25% | 10% |\n| June |  | 30% |"
    )
    assert found.table_headers == {"|  | Full | Late |"}


def test_hidden_slides_and_shapes_are_left_out_with_a_warning():
    slide_of(deck := Presentation(), "Draft").element.set("show", "0")
    text_box(slide_of(deck).shapes, "Secret").element.nvSpPr.cNvPr.set("hidden", "1")
    found = read(deck)
    assert found.text == "# Fares"
    assert [warning[:7] for warning in found.warnings] == ["slide 1", "slide 2"]


def test_a_symbol_font_draws_only_the_signs_of_its_run():
    deck = Presentation()
    run = text_box(slide_of(deck).shapes, "\uf0e0 box \uf0fc").text_frame.paragraphs[0].runs[0]
    style = run._r.get_or_add_rPr()
    style.append(style.makeelement(qn("a:sym"), {"typeface": "Wingdings"}))
    assert read(deck).text.endswith("→ box ✓")
