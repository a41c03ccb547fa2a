import gzip
import random

import pytest

from lorakiln.corpus.pairs import read_pairs
from lorakiln.formats import unpacking
from tests.corpora import jsonl, write
from tests.corpus.reading import read, refusal, text_of

WESTERN = [
    "Caf\u00e9",
    "It\u2019s \u00a35",
    "\u00a35",
    "He left Neuch\u00e2tel",
    "Gr\u00f6\u00dfe \u201eSpa\u00df\u201c f\u00fcr M\u00fcller",
    "Zo\u00eb paid \u20ac5 \u2013 at 25 \u00b0C",
    "S\u00e3o Jo\u00e3o n\u00e3o",
]
NOTICES = {  # model-written
    "cp1252": "Die Fähre fährt täglich. Für Fahrräder gilt eine Gebühr von fünf Euro.",
    "cp1250": "Prom odpływa codziennie o świcie. Opłata za rower wynosi pięć złotych.",
    "cp1251": "Паром отправляется каждый день. Провоз велосипеда стоит пять рублей.",
    "cp1254": "Vapur her gün sabah kalkıyor. Bisiklet taşımak için ücret alınmıyor.",  # noqa: RUF001
    "cp932": "フェリーは毎日出発します。自転車の料金は五百円です。",
    "gb18030": "渡轮每天早上出发。携带自行车需要支付五元的费用。",
}


@pytest.mark.parametrize(
    "encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
@pytest.mark.parametrize("text", WESTERN, ids=range(len(WESTERN)))
def test_an_encoding_changes_nothing(tmp_path, text, encoding):
    assert text_of(tmp_path, "a.txt", f"{text}\r\nend\r".encode(encoding)) == f"{text}\nend"


@pytest.mark.parametrize(("encoding", "text"), NOTICES.items(), ids=list(NOTICES))
def test_a_legacy_encoding_is_guessed_with_a_warning(tmp_path, caplog, encoding, text):
    assert text_of(tmp_path, "a.txt", text.encode()) == text
    assert not caplog.text
    assert text_of(tmp_path, "a.txt", text.encode(encoding)) == text
    assert f"{tmp_path / 'a.txt'} is not UTF-8, and was read as {encoding};" in caplog.text
    assert "source.encoding" in caplog.text


@pytest.mark.parametrize("encoding", ["mac_roman", "cp850", "cp500", "utf-16-le"])
@pytest.mark.parametrize(
    ("name", "frame"),
    [
        *((f"a.{suffix}", "{}") for suffix in ("txt", "md", "mdx", "rst")),
        ("a.html", "<p>{}"),
        ("t.csv", "id,text\na,{}"),
        ("t.jsonl", '{{"text": "{}"}}'),
        ("t.json", '{{"rows": [{{"text": "{}"}}]}}'),
    ],
)
def test_the_setting_names_any_other_encoding(tmp_path, caplog, name, frame, encoding):
    text = "Le café est fermé"
    ((_, _, found),), _ = read(
        tmp_path, name, frame.format(text).encode(encoding), encoding=encoding
    )
    assert (found, caplog.text) == (text, "")


def test_the_setting_may_name_an_encoding_of_seven_bits(tmp_path):
    data = ("Plain words. " * 9 + NOTICES["cp932"]).encode("iso2022_jp")
    ((_, _, found),), _ = read(tmp_path, "a.txt", data, encoding="iso2022_jp")
    assert found.endswith(NOTICES["cp932"])


@pytest.mark.parametrize("named", ["mac_roman", "utf-16"])
@pytest.mark.parametrize(
    ("name", "text", "data"),
    [
        ("a.txt", "Tea", b"Tea"),
        ("a.txt", "Thé", "Thé".encode()),
        ("a.txt", "Thé", "Thé".encode("utf-16")),
        ("a.html", "мир", '<meta charset="koi8-r"><p>мир'.encode("koi8-r")),
    ],
    ids=range(4),
)
def test_the_setting_spares_unicode_and_what_a_page_declares(tmp_path, named, name, text, data):
    assert read(tmp_path, name, data, encoding=named) == ([(name, "", text)], [])


def test_a_file_that_is_not_in_the_named_encoding_is_refused(tmp_path):
    _, (problem,) = read(tmp_path, "a.txt", b"Caf\x81", encoding="windows-1252")
    assert "a.txt: it is not valid CP1252 throughout; save it as UTF-8, or name" in problem.message


def test_naming_an_encoding_rereads_the_files_and_pairs_that_it_concerns(bake, tmp_path, store):
    text = "Le café est fermé."
    corpus = write(tmp_path / "c", {"mac.txt": text.encode("mac_roman"), "utf.txt": f"{text} Oui."})
    bake(corpus, store, max_passages=0)
    settings = {"source.encoding": "mac_roman"}
    assert bake(corpus, store, settings, changed=["utf.txt"], max_passages=0).documents.changed == 1
    assert bake(corpus, store, max_passages=0).documents.changed == 0
    write(corpus, {"p.csv": f"question,answer\nOuvert?,{text}".encode("mac_roman")})
    assert [pair.answer for pair in read_pairs(str(corpus / "p.csv"), "mac_roman")] == [text]


@pytest.mark.parametrize(
    "data",
    [
        "Cut short".encode("utf-16")[:-1],
        random.Random(0).randbytes(500).replace(b"\0", b"a"),
        b"\x89PNG\r\n\x1a\n" + b"words " * 9,
        bytes(range(1, 9)),
        b"\1\0\2\0",
        "Un café noir. ".encode() * 2000 + "Un thé noir".encode("cp1252"),
    ],
    ids=range(6),
)
def test_damage_and_junk_are_refused(tmp_path, data):
    assert "save it as UTF-8" in refusal(tmp_path, "a.txt", data)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", ["t.csv", "t.json"])
def test_where_blocks_end_changes_nothing(tmp_path, monkeypatch, encoding, name):
    rows = [("a", "", "Plain as far as this"), ("b", "", "Le caf\u00e9 ferm\u00e9\nest ici")]
    content = {
        "t.csv": "id,text\r\n" + "".join(f'{id},"{text}"\r\n' for id, _, text in rows),
        "t.json": '[{"id": "a", "text": "Plain as far as this", "n": -1.5e10},\r\n'
        '{"id": "b", "text": "Le caf\u00e9 ferm\\u00e9\\nest ici", "x": [true, null]}]',
    }[name]
    for size in range(8, 60):
        monkeypatch.setattr(unpacking, "BLOCK", size)
        assert read(tmp_path, name, content.encode(encoding)) == (rows, [])


@pytest.mark.parametrize("pack", [gzip.compress, bytes])
def test_gzip_changes_nothing_but_a_files_id(tmp_path, pack):
    assert read(tmp_path, "a.MD.GZ", pack(b"Hi")) == ([("a.MD.GZ", "", "Hi")], [])
    assert read(tmp_path, "t.jsonl.gz", pack(jsonl(a="A").encode())) == ([("a", "", "A")], [])


def test_a_gzip_that_is_cut_anywhere_is_a_problem_that_protects_its_rows(tmp_path):
    data = gzip.compress(b"id,text\na,First\nb,Second\n")
    for end in range(len(data)):
        _, (problem,) = read(tmp_path, "t.csv.gz", data[:end])
        assert "gzip" in problem.message
        assert problem.document is None


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_first_accent_may_come_late(tmp_path, encoding):
    rows = "".join(f"{number},{'Plain words. ' * 40}\n" for number in range(2500))
    content = f"id,text\n{rows}z,Le caf\u00e9 est ferm\u00e9\n"
    documents, problems = read(tmp_path, "t.csv", content.encode(encoding))
    assert (documents[-1], problems) == (("z", "", "Le caf\u00e9 est ferm\u00e9"), [])


def test_in_utf8_one_bad_byte_fails_only_its_row(tmp_path):
    text = "\u041f\u0440\u0438\u0432\u0435\u0442"
    data = f"id,text\na,{text}\nb,".encode() + b"\xe9!"
    documents, (problem,) = read(tmp_path, "t.csv", data, encoding="utf-8")
    assert documents == [("a", "", text)]
    assert "line 3: the byte 0xe9" in problem.message
