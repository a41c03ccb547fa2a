import gzip
import random

import pytest

from lorakiln.formats import unpacking
from tests.corpora import jsonl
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


@pytest.mark.parametrize(
    "encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
@pytest.mark.parametrize("text", WESTERN, ids=range(len(WESTERN)))
def test_an_encoding_changes_nothing(tmp_path, text, encoding):
    assert text_of(tmp_path, "a.txt", f"{text}\r\nend\r".encode(encoding)) == f"{text}\nend"


@pytest.mark.parametrize(
    "data",
    [
        "\u041f\u0440\u0438\u0432\u0435\u0442 \u043c\u0438\u0440".encode("cp1251"),
        "Za\u017c\u00f3\u0142\u0107 g\u0119\u015bl\u0105 ja\u017a\u0144".encode("cp1250"),
        "\u65e5\u672c\u8a9e\u306e\u30c6\u30ad\u30b9\u30c8\u3067\u3059".encode("shift_jis"),
        "It\u2019s a caf\u00e9".encode("mac_roman"),
        "Th\u00e9 ".encode() + "caf\u00e9".encode("cp1252"),
        "caf\u00e9".encode()[:-1],
        "\u6f22\u5b57\u6f22\u5b57".encode()[:-1],
        "Cut short".encode("utf-16")[:-1],
        random.Random(0).randbytes(500).replace(b"\0", b"a"),
        bytes(range(1, 9)),
        b"\1\0\2\0",
    ],
    ids=range(11),
)
def test_other_encodings_damage_and_junk_are_refused(tmp_path, data):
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


def test_utf8_after_windows_1252_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(unpacking, "BLOCK", 16)
    data = "Un caf\u00e9 noir".encode("cp1252") + b" and so on" * 9 + "th\u00e9".encode()
    assert "mixes" in refusal(tmp_path, "a.txt", data)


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


def test_one_bad_byte_does_not_garble_the_other_rows(tmp_path):
    text = "\u041f\u0440\u0438\u0432\u0435\u0442"
    documents, (problem,) = read(tmp_path, "t.csv", f"id,text\na,{text}\nb,".encode() + b"\xe9!")
    assert documents == [("a", "", text)]
    assert "line 3: the byte 0xe9" in problem.message
