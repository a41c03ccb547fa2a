import gzip
import json

import pytest

from lorakiln.corpus.chunking import passages
from lorakiln.corpus.readers import read_file
from lorakiln.corpus.sources import lone_file
from lorakiln.formats import unpacking
from lorakiln.formats.tables.columns import DocumentColumns
from lorakiln.formats.tables.delimited import Delimited
from lorakiln.schemas.config import Chunking, Reading
from tests.corpora import jsonl, write
from tests.corpus.reading import parquet, read, refusal, text_of

ROWS = [("1", "Oars", 'Row, "gently".\nThen stop.'), ("2", "", "They buzz.")]
CLEAN = 'id,title,text\n1,Oars,"Row, ""gently"".\nThen stop."\n2,,They buzz.\n'
OBJECTS = [{"id": int(id), "title": title, "text": text} for id, title, text in ROWS]
SEMICOLONS = 'id;title;text\n1;Oars;"Row, ""gently"".\nThen stop."\n2;;They buzz.\n'


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.csv", CLEAN),
        ("t.CSV", CLEAN.replace("id,title,text", " ID , Title,TEXT,,").replace("\n", "\r\n")),
        ("t.csv", CLEAN.replace("\n", "\r")),
        ("t.csv", f"sep=;\n{SEMICOLONS}"),
        ("t.csv", f'\nOur "best" text, id and all\n,,\n{CLEAN}\n,,\nid,title,text\n'),
        ("t.csv", CLEAN.replace("\n1,Oars,", "\n1.0, Oars, ")),
        ("t.tsv", SEMICOLONS.replace(";", "\t")),
        ("t.csv", SEMICOLONS.replace(";", "\t").encode("utf-16")),
        ("t.json", json.dumps(OBJECTS, indent=2)),
        ("t.json", "\n".join(map(json.dumps, OBJECTS))),
        ("t.jsonl", json.dumps(OBJECTS)),
        ("t.jsonl", "".join(f"\ufeff{json.dumps(row)}\n" for row in OBJECTS)),
        (
            "t.parquet.gz",
            gzip.compress(parquet(**{key: [row[key] for row in OBJECTS] for key in OBJECTS[0]})),
        ),
    ],
    ids=range(13),
)
def test_a_table_is_the_same_however_it_was_saved(tmp_path, name, content):
    assert read(tmp_path, name, content) == (ROWS, [])


def test_tabs_need_no_quoting(tmp_path):
    content = 'id\ttext\n007\t"Go", he said.\nb\tA 5" nail\n'
    expected = [("007", "", '"Go", he said.'), ("b", "", 'A 5" nail')]
    assert read(tmp_path, "t.tsv", content) == (expected, [])


@pytest.mark.parametrize(
    ("name", "rows", "kept", "cause"),
    [
        ("t.csv", 'b,"Open\nc,C\nd,D', "a", "a quote is not closed, and hides 3 lines"),
        ("t.csv", 'b,"Open\nc,"C"\nd,D', "ad", "a quote is not closed, and hides 2 lines"),
        ("t.tsv", 'b,"Open\nc,5"\nd,D', "ad", "a quote is not closed, and hides 2 lines"),
        ("t.csv", 'b,"Go" he said\nc,C', "ac", "text follows it"),
        ("t.csv", "b,One, two\nc,C", "ac", "more cells than the header's 2"),
        ("t.csv", "b\nc,C", "ac", "the row has no text"),
        ("t.csv", "1.23457E+11,B\nc,C", "ac", "rounded the id"),
    ],
)
def test_a_bad_row_is_named_by_its_line(tmp_path, name, rows, kept, cause):
    content = f"\nid,text\na,A\n{rows}".replace(",", "\t" if name == "t.tsv" else ",")
    documents, (problem,) = read(tmp_path, name, content)
    assert "".join(id for id, _, _ in documents) == kept
    assert f"{name}, line 4: " in problem.message
    assert cause in problem.message


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.csv", "Export\nid;body\n1;A", "has id, body; say which to use with --set source.text"),
        ("t.csv", "1,No header\n", "needs the column text, but has 1, no header"),
        ("t.csv", f"id,body,url\n1,{'word ' * 99},a.org", "but has id, body, url"),
        ("t.csv", "id,text,Text\n1,A,B", "two columns are named text"),
        ("t.jsonl", '{"id": 1, "text": "A", "Text": "B"}', "two columns are named text"),
        ("t.json", '[{"id": 1, "body": "A"}]', "--set source.text_column=NAME"),
        ("t.jsonl", '{"id": 1, "body": "A"}\n' * 5000, "none of its first 1,000 rows"),
        ("t.json", "", "not valid JSON"),
        ("t.json", '// Rows\n[{"id": 1, "text": "A"}]', "not valid JSON"),
    ],
    ids=range(9),
)
def test_a_table_that_cannot_be_understood_says_why(tmp_path, name, content, cause):
    assert cause in refusal(tmp_path, name, content)


@pytest.mark.parametrize("end", ["", ",", ', {"id": "b", "te', "]\n[]"])
def test_an_array_that_ends_badly_is_a_problem_that_protects_its_rows(tmp_path, end):
    _, (problem,) = read(tmp_path, "t.json", '[\n{"id": "a", "text": "A"}' + end)
    assert "not valid JSON" in problem.message
    assert problem.document is None


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.csv", "Key,id,Page Name,Body,text\nk,1,Oars,Row.,Other"),
        ("t.jsonl", '{"key": "k", "page name": "Oars", "body": "Row."}'),
        ("t.parquet", parquet(KEY=["k"], title=["Oars"], body=["Row."])),
        ("t.jsonl", '{"id": "k", "title": "Oars", "text": "Row."}'),
    ],
    ids=range(4),
)
def test_named_columns_come_first_and_the_usual_ones_still_serve(tmp_path, name, content):
    named = {"id_column": "key", "title_column": "Page name", "text_column": "BODY"}
    assert read(tmp_path, name, content, **named) == ([("k", "Oars", "Row.")], [])


def test_an_empty_named_column_is_not_made_up_for_by_another(tmp_path):
    row = '{"id": "k", "body": null, "text": "Other"}'
    _, (problem,) = read(tmp_path, "t.jsonl", row, text_column="body")
    assert "the row has no body" in problem.message


@pytest.mark.parametrize(
    ("contents", "title", "text"),
    [
        ('"Hollow Brook"\nIt is cold.', "Hollow Brook", "It is cold."),
        ('"The ""Ferry"""\nIt floats.', 'The "Ferry"', "It floats."),
        ("Oskar\nHe rows.", "Oskar", "He rows."),
        ("A line that was\nwrapped.", "", None),
        ("Hello,\nOskar rows.", "", None),
        ("Stop.\nThen go.", "", None),
        ("eggs\nmilk\nhoney", "", None),
        ('"Go," he said, "now"\nand left.', "", None),
        ("\u4ed6\u5212\u8239\u3002\n\u5979\u770b\u3002", "", None),
    ],
)
def test_flashrags_first_line_is_a_title_and_other_contents_stay(tmp_path, contents, title, text):
    row = json.dumps({"id": "a", "contents": contents})
    assert read(tmp_path, "t.jsonl", row) == ([("a", title, text or contents)], [])


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("queries.jsonl", '{\n{"_id": "q", "text": "Why?", "metadata": {}}', "questions"),
        ("beir/queries.jsonl", jsonl(q="Why?"), "questions"),
        ("queries-0-of-1.parquet", parquet(_id=["q"], title=[""], text=["Why?"]), "questions"),
        ("qrels/test.tsv", "query-id\tcorpus-id\tscore\nq\ta\t1", "relevance judgements"),
        ("exam.csv", "id;Question;Answer\n1;Why?;So", "questions"),
        ("package.json", '{\n "id": "a",\n "text": "A"\n}', "not a JSON array of rows"),
        ("tsconfig.json", "// Settings\n{}", "not a JSON array of rows"),
        ("t.csv", "id,text\n", "no rows"),
    ],
    ids=range(8),
)
def test_what_holds_no_documents_is_skipped_with_a_warning(tmp_path, caplog, name, content, cause):
    write(tmp_path, {"beir/corpus.jsonl": jsonl(a="A")})
    assert read(tmp_path, name, content) == ([], [])
    assert f"skipped {tmp_path / name}: " in caplog.text
    assert cause in caplog.text


def test_a_table_of_ones_own_may_be_named_queries(tmp_path):
    assert read(tmp_path, "queries.jsonl", jsonl(a="SELECT 1")) == ([("a", "", "SELECT 1")], [])


def test_an_array_as_python_writes_it_is_read(tmp_path, monkeypatch):
    text = 'NaN, "NaN", \\'
    rows = [
        {"id": 10**30, "text": text, "x": [float("nan"), -float("inf")]},
        {"id": 2.0, "text": "B"},
    ]
    for size in range(8, 40):
        monkeypatch.setattr(unpacking, "BLOCK", size)
        found = read(tmp_path, "t.json", json.dumps(rows).removesuffix("]") + ",]")
        assert found == ([(str(10**30), "", text), ("2", "", "B")], [])


def test_a_lone_surrogate_in_an_array_fails_only_its_row(tmp_path):
    rows = [{"id": "a", "text": "\ud800"}, {"id": "b", "text": "B"}]
    documents, (problem,) = read(tmp_path, "t.json", json.dumps(rows))
    assert documents == [("b", "", "B")]
    assert "item 1: text holds" in problem.message


def test_a_short_row_of_a_wide_table_holds_only_the_wanted_columns():
    header = ",".join(["id", "text", *(f"c{n}" for n in range(10_000)), "title"])
    ((_, values),) = Delimited("t.csv", iter([header, "1,A"]), DocumentColumns()).rows()
    assert values == {"id": "1", "text": "A", "title": None}


def test_a_table_of_answers_says_how_to_bake_them(tmp_path, caplog):
    content = "question,answer\nWho rows?,Oskar rows."
    assert read(tmp_path, "t.csv", content) == ([], [])
    for advice in ("source.text_column=answer", "source.title_column=question", "--pairs"):
        assert advice in caplog.text
    ((_, *row),), _ = read(
        tmp_path, "t.csv", content, text_column="answer", title_column="question"
    )
    assert row == ["Who rows?", "Oskar rows."]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.csv", 'text\n"Row, then stop."\nThey buzz.'),
        ("t.csv", 'Our export\nTeam;Text\nhr;"Row, then stop."\nit;They buzz.'),
        ("t.tsv", "text\nRow, then stop.\nThey buzz."),
        ("t.jsonl", '{"text": "Row, then stop."}\n{"text": "They buzz."}'),
        ("t.json", '{"rows": [{"text": "Row, then stop."}, {"text": "They buzz."}]}'),
        ("t.parquet", parquet(text=["Row, then stop.", "They buzz."])),
    ],
    ids=range(6),
)
def test_rows_need_no_id(tmp_path, name, content):
    documents, problems = read(tmp_path, name, content)
    assert ([text for _, _, text in documents], problems) == (["Row, then stop.", "They buzz."], [])
    assert len({id for id, _, _ in documents if id.startswith(f"{name}/")}) == 2


def test_inserting_or_repeating_a_row_without_an_id_changes_no_other(tmp_path):
    before, _ = read(tmp_path / "here", "t.csv", "text\nA\nB")
    (new, *after), problems = read(tmp_path / "there", "t.csv", "text\nC\nA\nC\nB\nA")
    assert (new[2], after, problems) == ("C", before, [])
    assert before[0][0] == "t.csv/52d5fafca1030778"  # stores depend on it


def test_rows_that_differ_only_in_metadata_are_both_kept(tmp_path):
    content = "text,team\nA,hr\nA,it\nA,it"
    (first, second), _ = read(tmp_path, "t.csv", content, metadata_columns="team")
    assert read(tmp_path, "t.csv", content) == ([first], [])
    assert first[0] != second[0]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.csv", "id,text\n,A\nb,B"),
        ("t.csv", "Contents\ntext,id\nA\nB,b"),
        ("t.jsonl", '{"text": "A"}\n{"id": "b", "text": "B"}'),
        ("t.parquet", parquet(id=[None, "b"], text=["A", "B"])),
    ],
    ids=range(4),
)
def test_a_row_without_the_id_that_others_have_is_a_problem(tmp_path, name, content):
    documents, (problem,) = read(tmp_path, name, content)
    assert documents == [("b", "", "B")]
    assert "id" in problem.message.rpartition(": ")[2]


def test_a_named_id_column_that_is_missing_gets_a_warning(tmp_path, caplog):
    assert len(read(tmp_path, "t.csv", "key,text\nk,A", id_column="kye")[0]) == 1
    assert "t.csv has no column kye" in caplog.text


@pytest.mark.parametrize(
    ("name", "content", "text"),
    [
        (
            "t.csv",
            "Clay,Bags\nRed|raw,3\n\nWhite,",
            "| Clay | Bags |\n| Red\\|raw | 3 |\n| White |  |",
        ),
        ("t.tsv", "ID\tClay\tBags\n1\tRed, raw\t3", "| ID | Clay | Bags |\n| 1 | Red, raw | 3 |"),
        (
            "t.csv",
            "Ton;Preis\nRot;4,20\nGrau;1,5",
            "| Ton | Preis |\n| Rot | 4,20 |\n| Grau | 1,5 |",
        ),
        (
            "t.csv",
            "Stock,May\n,Bags,Tubs\nRed,3,1",
            "Stock May\n\n|  | Bags | Tubs |\n| Red | 3 | 1 |",
        ),
        (
            "t.csv",
            "field,type\nbio,text\nage,int",
            "| field | type |\n| bio | text |\n| age | int |",
        ),
    ],
    ids=range(5),
)
def test_a_table_without_a_text_column_is_one_document(tmp_path, name, content, text):
    assert read(tmp_path, name, content) == ([(name, "", text)], [])


@pytest.mark.parametrize(("first", "repeats"), [("Clay,2030,2031", True), ("Red,4.20,7", False)])
def test_each_passage_of_a_plain_table_has_its_header_if_any(tmp_path, first, repeats):
    write(tmp_path, {"t.csv": "\n".join([first, *(f"C{n},{n},{n}" for n in range(99))])})
    (document,) = read_file(lone_file(str(tmp_path / "t.csv")), Reading())
    _, *later = passages(document, Chunking(method="structure", words=100))
    assert {each.text.startswith(f"| {first.replace(',', ' | ')} |") for each in later} == {repeats}


def test_a_plain_table_with_a_bad_row_is_refused_whole(tmp_path):
    content = "Clay,Price\nRed,3,10\nWhite,4,20\nGrey,1,50"
    assert "line 2: it has more cells" in refusal(tmp_path, "t.csv", content)


def test_a_table_that_lacks_the_named_text_column_gets_a_warning(tmp_path, caplog):
    documents, _ = read(tmp_path, "t.csv", "Clay,Notes\nRed,Soft", text_column="note")
    assert [id for id, _, _ in documents] == ["t.csv"]
    assert "t.csv has no column note" in caplog.text


POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0f' * 32}\nsize 912\n"


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "suffix", ["md", "txt.gz", "html", "rst", "docx", "xlsx", "csv", "json", "jsonl", "parquet"]
)
def test_a_git_lfs_pointer_is_bad_input_in_any_format(tmp_path, suffix, ending):
    assert "git lfs pull" in refusal(
        tmp_path, f"a.{suffix}", POINTER.replace("\n", ending).encode()
    )


def test_a_text_about_git_lfs_is_read(tmp_path):
    assert text_of(tmp_path, "a.txt", f"{POINTER}That is a pointer.").endswith("a pointer.")
