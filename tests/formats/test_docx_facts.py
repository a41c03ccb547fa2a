import io
import zipfile

import pytest

from lorakiln.formats.docx.reader import read_docx

NAMESPACES = (
    'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main" '
    'xmlns:w14="http://schemas.microsoft.com/office/word/2010/wordml" '
    'xmlns:mc="http://schemas.openxmlformats.org/markup-compatibility/2006" xmlns:x="urn:x"'
)


def read(body, **parts):
    with zipfile.ZipFile(sink := io.BytesIO(), "w") as archive:
        for name, content in {"document": tag("body", body), **parts}.items():
            archive.writestr(f"word/{name}.xml", f"<w:{name} {NAMESPACES}>{content}</w:{name}>")
    return read_docx(sink.getvalue())


def tag(name, /, *content, **attributes):
    written = "".join(f' w:{key}="{value}"' for key, value in attributes.items())
    return f"<w:{name}{written}>{''.join(content)}</w:{name}>"


def values(**settings):
    return "".join(tag(name, val=value) for name, value in settings.items())


def run(text, **settings):
    return tag("r", tag("rPr", values(**settings)), text if "<" in text else tag("t", text))


def p(*runs, settings=""):
    return tag("p", tag("pPr", settings), *(each if "<" in each else run(each) for each in runs))


def field(instruction, result="", data=""):
    start = run(tag("fldChar", tag("ffData", data), fldCharType="begin"))
    shown = result and run(tag("fldChar", fldCharType="separate")) + run(result)
    code = instruction if "<" in instruction else run(tag("instrText", instruction))
    return start + code + shown + run(tag("fldChar", fldCharType="end"))


def style(name, *content, kind="paragraph"):
    return tag("style", *content, styleId=name, type=kind)


STYLES = (
    style("Old", tag("rPr", tag("dstrike")), kind="character")
    + style("Older", values(basedOn="Old"), kind="character")
    + style("Mark", tag("rPr", values(vertAlign="superscript")), kind="character")
    + style("Remark", tag("rPr", tag("vanish")), values(basedOn="Remark"))
    + style("Heading1", tag("pPr", tag("numPr", values(numId=1))))
    + style("Clause", tag("pPr", tag("numPr", values(numId=1, ilvl=1))))
    + style("Rule", values(basedOn="Clause"))
)
TICKED = '<w14:checkbox><w14:checked w14:val="1"/></w14:checkbox>'
CHOICES = tag("ddList", values(result=1), values(listEntry="Ash"), values(listEntry="Elm"))
BOX = tag("drawing", f"<x:shape>{tag('txbxContent', p('Boxed'))}</x:shape>")


@pytest.mark.parametrize(
    ("body", "text"),
    [
        (p(run("4", strike=1), run("5", rStyle="Older"), run("6", strike=0)), "6"),
        (p(run("4", vanish=1), "6", run(tag("commentReference", id=1))), "6"),
        (p("4", run("6", vanish=0), settings=values(pStyle="Remark")), "6"),
        (p("By ", tag("fldSimple", run("Oskar"), instr="AUTHOR")), "By Oskar"),
        (p(field(run(tag("instrText", "IF ")) + field("REF a", "1"), "Open")), "Open"),
        (
            p(field("FORMTEXT", "Heron"), " at ", field("FORMDROPDOWN", data=CHOICES)),
            "Heron at Elm",
        ),
        (p(field("FORMCHECKBOX", data=tag("checkBox", values(default=1, checked=0)))), "\u2610"),
        (p(tag("sdt", tag("sdtPr", TICKED), tag("sdtContent", run("x"))), " No"), "\u2612 No"),
        (p(run(tag("sym", font="Wingdings", char="F0A8"))), "\u2610"),
        (p(tag("r", tag("rPr", tag("rFonts", ascii="Wingdings")), tag("t", "\xfe"))), "\u2611"),
        (p("5 ", tag("r", tag("rPr", tag("rFonts", ascii="Symbol")), tag("t", "m"))), "5 \u03bc"),
        (p("10", run("-5", rStyle="Mark"), " 2", run("nd", rStyle="Mark")), "10^-5 2nd"),
        (p("1", run(tag("br", type="page")), "2", run(tag("cr")), "3"), "1 2\n3"),
        (p("Text", run(BOX)) + p("After"), "Text\n\nBoxed\n\nAfter"),
        (
            p(
                run(
                    f"<mc:AlternateContent><mc:Choice>{BOX}</mc:Choice>"
                    f"<mc:Fallback>{BOX}</mc:Fallback></mc:AlternateContent>"
                )
            ),
            "Boxed",
        ),
    ],
)
def test_text_reads_as_word_shows_it(body, text):
    found = read(body, styles=STYLES)
    assert (found.text, found.warnings) == (text, ())


def test_a_footnotes_mark_stays_apart_from_a_number():
    body = p("12", run(tag("footnoteReference", id=7), rStyle="Mark"))
    notes = tag("footnote", p("In crowns."), id=7)
    assert read(body, styles=STYLES, footnotes=notes).text == "12[1]\n\n1. In crowns."


LEVELS = [("decimal", "%1."), ("decimal", "%1.%2"), ("lowerLetter", "(%3)"), ("upperRoman", "%4.")]
NUMBERING = (
    tag(
        "abstractNum",
        *(
            tag("lvl", values(start=1, numFmt=kind, lvlText=text), ilvl=depth)
            for depth, (kind, text) in enumerate([*LEVELS, ("cardinalText", "%5")])
        ),
        abstractNumId=0,
    )
    + "".join(tag("num", values(abstractNumId=0), numId=name) for name in (1, 2))
    + tag(
        "num", values(abstractNumId=0), tag("lvlOverride", values(startOverride=7), ilvl=0), numId=3
    )
)


def item(depth, name=1, text="x", mark=""):
    return p(text, settings=tag("numPr", values(ilvl=depth, numId=name)) + tag("rPr", mark))


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (item(0) + p("Note") + item(0) + item(0, 2), "1. Note 2. 3."),
        (item(0) + item(0, 3) + item(0, 3), "1. 7. 8."),
        ("".join(map(item, [0, 1, 2, 2, 3, 1, 2, 0, 1])), "1. 1.1 (a) (b) I. 1.2 (a) 2. 2.1"),
        (item(0) + item(0, text=run("y", strike=1)) + item(0), "1. 3."),
        (item(0, text=tag("del", run("y")), mark=tag("del")) + item(0), "1."),
        (
            tag("p", tag("pPr", values(pStyle="Heading1"), tag("sectPr")))
            + "".join(p("x", settings=values(pStyle=s)) for s in ("Heading1", "Clause", "Rule")),
            "# 1. 1.1 1.2",
        ),
        (
            item(0) + tag("tbl", tag("tr", tag("tc", item(0)), tag("tc", item(1)))),
            "1. | 2. | 2.1 |",
        ),
    ],
)
def test_clauses_have_the_numbers_that_word_shows(body, words):
    text = read(body, styles=STYLES, numbering=NUMBERING).text
    assert text.replace("x", "").split() == words.split()


def row(*cells, **settings):
    return tag("tr", tag("trPr", values(**settings)), *(c if "<" in c else cell(c) for c in cells))


def cell(text="", **settings):
    return tag("tc", tag("tcPr", values(**settings)), p(text))


def test_merged_and_skipped_cells_keep_values_under_their_columns():
    icon = tag("drawing", '<x:extent cx="9" cy="9"/><x:docPr descr="Closed"/>')
    rows = [
        row(cell("Pier", vMerge="restart"), cell("Fare", gridSpan=2), tblHeader=1),
        row(cell(vMerge="continue"), "Day", "Night", tblHeader=1),
        tag("bookmarkStart", name="a"),
        row("Ash", cell("5", vMerge="restart"), cell(run(icon))),
        row(cell(vMerge="continue"), "8", gridBefore=1),
        row("Elm", cell("free", hMerge="restart"), cell(hMerge="continue")),
    ]
    found = read(tag("tbl", *rows))
    header = ["| Pier | Fare | Fare |", "| Pier | Day | Night |"]
    body = ["| Ash | 5 | Closed |", "|  | 5 | 8 |", "| Elm | free | free |"]
    assert (found.text.split("\n"), found.table_headers) == (header + body, set(header))


def test_a_column_named_in_the_style_title_keeps_its_name():
    named = tag("tc", p("Pier", settings=values(pStyle="Title")))
    found = read(tag("tbl", row(named, "Day", "Night"), row("Ash", "5", "8")))
    assert (found.title, found.table_headers) == ("", {"| Pier | Day | Night |"})


@pytest.mark.parametrize(
    ("body", "warning"),
    [
        (p("The area is ", "<x:oMath/>"), "equations were left out (1), the first after 'The area"),
        (p(run(tag("drawing", "<x:chart/>"))), "charts"),
        (tag("altChunk"), "embedded documents"),
        (p(run(tag("sym", font="Boats", char="F041"))), "symbol font"),
        (item(4), "cardinalText"),
    ],
)
def test_what_is_not_read_is_warned_of(body, warning):
    (found,) = read(body, numbering=NUMBERING).warnings
    assert warning in found
