"""Documents that several files have under one id, from one scan to the next."""

import shutil
from types import SimpleNamespace

import pytest

from lorakiln.corpus.known import Known
from lorakiln.corpus.scan import scan
from lorakiln.corpus.selection import Selection
from lorakiln.schemas.config import Chunking, Reading
from lorakiln.schemas.snapshot import tombstone_id
from tests.corpora import jsonl, write

PAY, LATER = "Pay day is the 25th.", "Pay day is the 26th."
LAPTOPS, OTHER = "Laptops last four years.", "Nothing alike."
BOTH = {"hr/index.md": PAY, "it/index.md": LAPTOPS}


class Memory:
    """Keeps of each scan what a store would."""

    def __init__(self, folder):
        self.folder, self.rows, self.passages, self.tombstones = folder, {}, {}, {}

    def __call__(self, sources, files=(), changed=None, **settings):
        write(self.folder, dict(files))
        known = Known(self.rows.get, self.rows.values, self.passages.get, self.tombstones)
        locations = [self.folder / source for source in sources.split()]
        only = Selection(changed, known) if changed else None
        chunking = Chunking(method="none", words=100)
        with scan(locations, chunking, Reading(**settings), None, only, known) as corpus:
            self.problems = [problem.message for problem in corpus.problems]
            self.rows = {d: r for d, r in self.rows.items() if not corpus.has_lost(d, r.origin)}
            for id, version in corpus.documents.items():
                if tombstone_id(id) not in self.tombstones:
                    fields = {"document_hash": version.hash, "origin": version.origin}
                    self.rows[id] = SimpleNamespace(document=id, **fields)
                    self.passages[id] = list(corpus.spool.passages([id]))
        return {id: " ".join(p.text for p in self.passages[id]) for id in self.rows}

    def erase(self, id):
        self.tombstones[tombstone_id(id)] = [self.rows.pop(id).document_hash]


@pytest.fixture
def read(tmp_path):
    return Memory(tmp_path)


@pytest.mark.parametrize("sources", ["hr it", "it hr", "hr/index.md it/../it/"])
def test_two_sources_may_each_have_a_file_of_one_name(read, sources):
    assert read(sources, BOTH) == {"@hr/index.md": PAY, "@it/index.md": LAPTOPS}
    assert read.problems == []


def test_two_tables_may_each_count_from_one(read):
    files = {"c/a.csv": "id,text\n1,A\n2,B", "c/deep/b.csv": "id,text\n1,C"}
    assert read("c", files) == {"@a.csv/1": "A", "2": "B", "@deep/b.csv/1": "C"}


def test_a_qualifier_is_as_long_as_it_must_be_and_is_kept(read):
    files = {"hr/docs/t.jsonl": jsonl(a="A"), "it/docs/t.jsonl": jsonl(a="B")}
    expected = {"@hr/docs/t.jsonl/a": "A", "@it/docs/t.jsonl/a": "B"}
    assert read("hr/docs it/docs", files) == expected
    assert read("it/docs") == {"@it/docs/t.jsonl/a": "B"}


def test_ids_depend_neither_on_the_mount_nor_on_where_a_link_leads(read, tmp_path):
    before = read("hr it", BOTH)
    shutil.move(tmp_path / "hr", tmp_path / "release-7")
    (tmp_path / "mount").mkdir()
    shutil.move(tmp_path / "it", tmp_path / "mount")
    (tmp_path / "mount/hr").symlink_to(tmp_path / "release-7")
    assert read("mount/hr mount/it") == Memory(tmp_path)("mount/hr mount/it") == before


@pytest.mark.parametrize("changed", [None, ["index.md"]])
@pytest.mark.parametrize(("first", "second"), [("hr", "it"), ("it", "hr")])
@pytest.mark.parametrize("text", [PAY, LATER])
def test_a_stored_document_keeps_its_id_against_a_newcomer(read, changed, first, second, text):
    read(first, {f"{first}/index.md": PAY})
    files = {f"{first}/index.md": text, f"{second}/index.md": LAPTOPS}
    assert read("hr it", files, changed) == {"index.md": text, f"@{second}/index.md": LAPTOPS}
    swapped = {f"{first}/index.md": LAPTOPS, f"{second}/index.md": text}
    assert read("hr it", swapped, changed) == {"index.md": LAPTOPS, f"@{second}/index.md": text}


@pytest.mark.parametrize(("own", "rival"), [(OTHER, LAPTOPS), (PAY, PAY)])
def test_where_the_text_cannot_tell_the_other_files_of_a_source_do(read, own, rival):
    read("it", {"it/index.md": PAY, "it/a.md": "A"})
    found = read("hr it", {"it/index.md": own, "hr/index.md": rival})
    assert found == {"index.md": own, "@hr/index.md": rival, "a.md": "A"}


def test_an_id_goes_to_neither_if_nothing_tells(read, caplog):
    read("hr", BOTH)
    assert read("hr it", {"hr/index.md": OTHER}).keys() == {"@hr/index.md", "@it/index.md"}
    assert "index.md changes its id" in caplog.text


@pytest.mark.parametrize("changed", [None, ["index.md"]])
def test_a_qualified_id_stays_when_the_rival_goes(read, tmp_path, changed):
    read("hr", BOTH)
    read("hr it")
    (tmp_path / "hr/index.md").rename(tmp_path / "hr/other.png")
    assert read("hr it", changed=changed) == {"@it/index.md": LAPTOPS}
    assert read("it", {"it/index.md": OTHER}, changed) == {"@it/index.md": OTHER}


@pytest.mark.parametrize("partly", [False, True])
def test_each_later_table_is_qualified_and_a_renamed_one_keeps_plain_ids(read, tmp_path, partly):
    def add(name, **rows):
        return read("c", {f"c/{name}": jsonl(**rows)}, [name] if partly else None)

    read("c", {"c/a.jsonl": jsonl(x="A", y="Y"), "c/b.jsonl": jsonl(x="B")})
    expected = {"@a.jsonl/x": "A", "@b.jsonl/x": "B", "y": "Y"}
    expected |= {"@c.jsonl/x": "C", "@c.jsonl/y": "D"}
    assert add("c.jsonl", x="C", y="D") == expected
    (tmp_path / "c/a.jsonl").write_text(jsonl(x="A"))
    assert add("d.jsonl", y="Moved") == expected | {"y": "Moved"}


def test_naming_a_qualified_row_or_one_without_an_id_refreshes_its_table_alone(read, tmp_path):
    files = {"c/a.jsonl": jsonl(x="A"), "c/b.jsonl": jsonl(x="B"), "c/t.csv": "text\nC"}
    *_, hashed = read("c", files)
    edits = {"c/a.jsonl": jsonl(x="Edited"), "c/b.jsonl": "", "c/t.csv": "text\nD"}
    assert list(read("c", edits, ["@a.jsonl/x", hashed]).values()) == ["Edited", "B", "D"]
    assert "@b.jsonl/x" not in read("c", changed=["@b.jsonl/x"])


def test_a_damaged_file_keeps_its_last_version_and_fails_no_namesake(read):
    read("hr", BOTH)
    assert read("hr it", {"hr/index.md": b"\0"}) == {"index.md": PAY, "@it/index.md": LAPTOPS}
    found = read("hr it", {"hr/index.md": LATER, "it/index.md": b"\0"})
    assert (found, len(read.problems)) == ({"index.md": LATER, "@it/index.md": LAPTOPS}, 1)


def test_a_newcomer_does_not_take_the_id_of_a_row_in_a_damaged_table(read):
    read("hr", {"hr/t.jsonl": jsonl(x=PAY)})
    files = {"hr/t.jsonl": "{", "hr/u.jsonl": jsonl(x=OTHER), "it/t.jsonl": jsonl(x=LAPTOPS)}
    assert read("hr", files) == {"x": PAY, "@u.jsonl/x": OTHER}
    assert read("hr it") == {"x": PAY, "@u.jsonl/x": OTHER}
    assert "another t.jsonl, which is damaged" in read.problems[-1]
    assert read("hr it", {"hr/t.jsonl": jsonl(x=PAY)})["@it/t.jsonl/x"] == LAPTOPS


def test_a_duplicate_within_a_table_fails_no_other_table(read):
    files = {"c/a.jsonl": jsonl(x="A") * 2, "c/b.jsonl": jsonl(x="B")}
    assert read("c", files) == {"@b.jsonl/x": "B"}
    assert "duplicate id 'x'" in read.problems[0]


def test_an_erased_document_does_not_return_under_a_qualified_id(read):
    read("hr", BOTH)
    read.erase("index.md")
    assert read("hr it", {"hr/index.md": LATER}) == {}  # either may be it
    assert read("hr it", BOTH) == {"@it/index.md": LAPTOPS}
    assert read("hr it", {"hr/index.md": OTHER}) == {"@it/index.md": LAPTOPS}


@pytest.mark.parametrize("changed", [None, ["index.md"]])
def test_an_erased_document_does_not_return_under_its_plain_id(read, changed):
    read("hr", BOTH)
    read("hr it")
    read.erase("@it/index.md")
    assert read("hr it", {"it/index.md": PAY}, changed) == {"index.md": PAY}
    assert OTHER not in read("it", {"it/index.md": OTHER}, changed).values()


def test_a_changed_table_is_told_from_the_one_with_an_erased_row(read):
    read("c", {"c/a.jsonl": jsonl(x="A")})
    read.erase("x")
    assert read("c", {"c/b.jsonl": jsonl(x="B")}, ["b.jsonl"]) == {"@b.jsonl/x": "B"}


def test_a_pair_names_its_document_by_the_qualified_id(read, tmp_path):
    pairs = "question,answer,document\nWhen?,Soon.,@hr/index.md\nWho?,Us.,index.md"
    found = read("hr it", BOTH | {"p.csv": pairs}, pairs=str(tmp_path / "p.csv"))
    assert found == {"@hr/index.md": f"{PAY} Soon.", "@it/index.md": LAPTOPS}
    assert "line 3: not baked" in read.problems[0]
    assert "its qualified id, such as '@it/index.md'" in read.problems[0]


def test_never_bake_holds_for_a_document_under_its_qualified_id():
    reading = Reading(never_bake=["news/*.md"])
    assert not reading.bakes("@hr/news/a.md")
    assert reading.bakes("@hr/a.md")
    assert reading.bakes("old/news/a.md")
