"""A Delta or Iceberg table gives the rows of its latest version, wherever it lies."""

import shutil
import sys
import uuid
from functools import partial

import deltalake
import pytest
from pyiceberg import catalog
from pyiceberg.utils.config import Config

import lorakiln
from lorakiln import ConfigError, InputError, RefusedError
from lorakiln.corpus.lakehouse import delta, folders, iceberg
from lorakiln.corpus.scan import scan
from lorakiln.objects.locate import locate
from lorakiln.pipelines import watch as watching
from lorakiln.schemas.config import Chunking, Reading
from tests.corpora import jsonl, manifest, texts, write
from tests.corpus.reading import parquet
from tests.lakehouse import ROWS, Delta, Iceberg, files_in, with_deletion_vector

NOTE = {"note.md": "Mirela trims lamps nightly."}
LOOSE = '[{"id": "m", "text": "Loose."}]'
NEW = {"n7": "Oskar rows quickly down Hollow Brook."}


def without(*ids):
    return {id: text for id, text in ROWS.items() if id not in ids}


def read(*sources, **settings):
    with scan(sources, Chunking(method="none", words=100), Reading(**settings)) as corpus:
        assert corpus.problems == []
        return {p.document: p.text for p in corpus.spool.passages(corpus.documents)}


@pytest.fixture(params=[Delta, Iceberg])
def kind(request):
    return request.param


@pytest.fixture
def lake(tmp_path):
    return write(tmp_path / "lake", NOTE)


@pytest.fixture
def index(bake):
    return partial(bake, max_passages=0)


@pytest.fixture
def reads(monkeypatch):
    """Lists the tables whose rows were read."""
    names = []
    for table in (delta.DeltaTable, iceberg.IcebergTable):

        def rows(self, columns, rows=table.rows):
            names.append(self.uri.rpartition("/")[2])
            return rows(self, columns)

        monkeypatch.setattr(table, "rows", rows)
    return names


def test_deleted_rows_are_gone_from_a_table_given_itself_or_nested(kind, lake, caplog):
    kind(lake / "hr/faq").delete(ROWS["r0"])
    assert read(lake / "hr/faq") == read(f"{lake}/hr/faq/") == without("r0")
    assert read(lake) == without("r0") | NOTE
    assert caplog.messages == []


def test_a_table_is_read_from_a_bucket(kind, lake, bucket):
    table = kind(lake / "faq")
    table.append(NEW)
    table.compact()
    table.delete(ROWS["r0"])
    for name, data in files_in(lake).items():
        locate(bucket).create(name, data)
    shutil.rmtree(lake)  # Iceberg's metadata names this folder
    assert read(f"{bucket}/faq") == without("r0") | NEW
    assert read(bucket) == without("r0") | NEW | NOTE


def test_a_deletion_vector_hides_its_rows(tmp_path, bucket):
    with_deletion_vector(tmp_path / "faq", ROWS, [1, 4])
    for name, data in files_in(tmp_path / "faq").items():
        locate(bucket).create(name, data)
    assert read(tmp_path / "faq") == read(bucket) == without("r1", "r4")


def test_documents_beside_a_tables_files_are_read_too(kind, lake):
    kind(lake / "faq")
    write(lake, {"faq/README.md": "About.", "metadata/a.pdf.metadata.json": LOOSE})
    assert read(lake / "faq") == ROWS | {"README.md": "About."}
    assert read(lake) == ROWS | NOTE | {"faq/README.md": "About.", "m": "Loose."}


def test_a_partition_column_is_metadata(kind, lake, index, store):
    kind(lake / "faq")
    index(lake / "faq", store, {"source.metadata_columns": ["team"]})
    teams = {row.document: row.metadata for row in manifest(store)}
    assert (teams["r0"], teams["r1"]) == ((("team", "a b"),), (("team", "c/d%"),))


def test_patterns_choose_a_table_whole_or_not_at_all(kind, lake):
    kind(lake / "faq").delete(ROWS["r0"])
    assert read(lake, include=["*.parquet"], exclude=["_delta_log"]) == without("r0")
    assert read(lake, include=["faq"]) == without("r0")
    assert read(lake, exclude=["faq/"]) == read(lake, include=["*.md"]) == NOTE
    with pytest.raises(ConfigError, match="choose all of it, or none"):
        read(lake, exclude=["team=a*"])


def test_a_partition_or_a_data_file_is_no_source(kind, lake):
    kind(lake / "faq")
    file = next(lake.rglob("team=*/*.parquet"))
    for part in (file, file.parent):
        with pytest.raises(InputError, match=f"part of a table.* give {lake}/faq$"):
            read(part)
    write(lake, {"data/day=1/a.parquet": parquet(id=["p"], text=["Plain."])})
    assert read(lake / "data/day=1") == {"p": "Plain."}


def test_without_the_extra_a_table_is_never_read_as_loose_files(kind, lake, monkeypatch):
    kind(lake / "faq")
    monkeypatch.setitem(sys.modules, "deltalake", None)
    monkeypatch.setitem(sys.modules, "lorakiln.corpus.lakehouse.iceberg_files", None)
    for source in (lake, lake / "faq"):
        with pytest.raises(ConfigError, match=rf"pip install '\.\[{kind.__name__.lower()}\]'"):
            read(source)
    assert read(lake, exclude=["faq"]) == NOTE


@pytest.mark.parametrize("ids", [True, False])
def test_a_refresh_reads_only_a_new_version_and_trains_only_new_rows(
    kind, ids, lake, bake, store, reads
):
    table = kind(lake / "faq", ids=ids)
    bake(lake, store)
    report = bake(lake, store)
    assert (reads, report.committed, report.documents.unchanged) == (["faq"], False, 7)

    table.append(NEW)
    table.delete(ROWS["r0"])
    report = bake(lake, store)
    assert (report.passages.trained, report.documents.removed) == (1, 1)
    assert sorted(texts(store).values()) == sorted((without("r0") | NEW | NOTE).values())

    table.compact()
    assert not bake(lake, store).committed
    write(lake, {"note.md": "Edited."})
    assert bake(lake, store).documents.changed == 1
    assert (reads, len(texts(store))) == (["faq"] * 3, 7)


def test_an_unchanged_version_is_read_again_whenever_the_store_may_differ(lake, index, store):
    table = Delta(lake / "faq")
    index(lake / "faq", store)
    table.delete(ROWS["r0"])
    index(lake / "faq", store)
    lorakiln.rollback(store, 1)
    assert index(lake / "faq", store).documents.removed == 1
    assert index(lake / "faq", store, {"source.metadata_columns": ["team"]}).documents.changed == 5

    shutil.rmtree(lake / "faq")
    Delta(lake / "faq").delete(ROWS["r1"])  # the same number, with other rows
    index(lake / "faq", store)
    assert texts(store) == without("r1")


def test_an_erased_row_stays_out_and_costs_no_further_reads(lake, index, store, reads):
    Delta(lake / "faq")
    index(lake / "faq", store)
    lorakiln.erase("r2", store)
    for _ in range(2):
        index(lake / "faq", store)
    assert (texts(store), len(reads)) == (without("r2"), 2)


def test_another_file_cannot_take_an_id_from_an_unchanged_table(lake, index, store, reads):
    Delta(lake / "faq")
    index(lake, store)
    write(lake, {"more.jsonl": jsonl(r1="Another."), "bad.parquet": "damaged"})
    for _ in range(2):
        index(lake, store)
    assert (texts(store), len(reads)) == (ROWS | NOTE | {"@more.jsonl/r1": "Another."}, 2)


def test_a_table_that_leaves_takes_its_rows_from_one_of_the_same_name(tmp_path, index, store):
    one, other = Delta(tmp_path / "a/faq").folder, Delta(tmp_path / "b/faq", NEW).folder
    index([one, other], store)
    index(one, store, allow_mass_delete=True)
    assert texts(store) == ROWS


@pytest.mark.parametrize("damage", ["data", "log", "link"])
def test_a_damaged_table_keeps_its_rows(kind, damage, lake, index, store):
    table = kind(lake / "faq")
    index(lake, store)
    table.append(NEW)
    log = lake / "faq" / ("_delta_log" if kind is Delta else "metadata")
    if damage == "data":
        min(lake.rglob("team=a*/*.parquet"), key=lambda path: path.stat().st_mtime).unlink()
    elif damage == "log":
        max(log.glob("*.json")).write_text("{")
    else:
        shutil.rmtree(log)
        log.symlink_to(lake / "unmounted")
    report = index(lake, store, {"resources.failure_budget": 1}, allow_mass_delete=True)
    assert report.stale
    assert texts(store).items() >= ROWS.items()
    with pytest.raises(InputError, match="faq: "):
        read(lake / "faq")


def test_deleting_most_rows_needs_leave(kind, lake, index, store):
    table = kind(write(lake, {f"{n}.md": f"Page {n}." for n in range(6)}) / "faq")
    index(lake, store)
    table.delete(*without("r0").values())
    with pytest.raises(RefusedError, match=r"5 of the 6 documents of the table .*/faq;"):
        index(lake, store)
    assert index(lake, store, allow_mass_delete=True).documents.removed == 5


@pytest.mark.parametrize("source", ["", "faq"])
def test_a_store_of_a_tables_loose_files_sheds_the_deleted_rows_and_trains_nothing(
    source, lake, bake, store, monkeypatch
):
    Delta(lake / "faq").delete(ROWS["r0"], ROWS["r1"])
    with monkeypatch.context() as patch:
        patch.setattr(folders, "split_tables", lambda entries: (entries, []))
        bake(lake / source, store, {"source.exclude": ["_delta_log"]})
    assert ROWS["r0"] in texts(store).values()
    assert bake(lake / source, store).passages.trained == 0
    assert texts(store) == without("r0", "r1") | ({} if source else NOTE)


@pytest.mark.parametrize("name", ["faq", "faq.parquet"])
@pytest.mark.parametrize("named", ["folder", "data", "log", "id"])
def test_a_list_of_changes_reads_the_table_and_never_its_files(name, named, lake, index, store):
    table = Delta(lake / name)
    index(lake, store)
    old = str(next(lake.rglob("team=a*/*.parquet")))
    table.delete(ROWS["r0"])
    write(lake, {"note.md": "Not named."})
    changed = {"folder": name, "data": old, "log": f"{name}/_delta_log/{1:020}.json", "id": "r0"}
    index(lake, store, changed=[changed[named]])
    assert texts(store) == without("r0") | NOTE


@pytest.mark.parametrize("source", ["", "faq"])
def test_watching_follows_commits(kind, source, lake, config, stages_run, store, monkeypatch):
    table, polls = kind(lake / "faq"), iter(range(20))
    monkeypatch.setattr(watching, "sleep", lambda _: next(polls))
    reports = lorakiln.watch(lake / source, store, config, max_passages=0)
    next(reports)
    table.delete(ROWS["r0"])
    assert next(reports).documents.removed == 1
    assert texts(store) == without("r0") | ({} if source else NOTE)


def test_columns_that_delta_maps_have_their_logical_names(lake):
    Delta(lake / "faq", configuration={"delta.columnMapping.mode": "name"})
    assert "columnMapping" in str(deltalake.DeltaTable(lake / "faq").metadata().configuration)
    assert read(lake / "faq") == ROWS


def test_an_iceberg_table_is_named_by_its_catalog_or_a_metadata_file(
    lake, index, store, monkeypatch
):
    table = Iceberg(lake / "faq")
    earlier = table.table.metadata_location
    table.delete(ROWS["r0"])
    monkeypatch.setenv("PYICEBERG_CATALOG__TEST__URI", table.catalog_uri)
    monkeypatch.setattr(catalog, "_ENV_CONFIG", Config())
    assert read(earlier) == ROWS
    index("iceberg://test/lake.faq", store)
    table.delete(ROWS["r1"])
    index("iceberg://test/lake.faq", store, changed=["r1", "no.such"])
    assert texts(store) == without("r0", "r1")
    with pytest.raises(InputError, match=r"lake\.none"):
        read("iceberg://test/lake.none")


def test_an_iceberg_table_made_in_a_dropped_ones_folder_is_the_one_read(lake):
    dropped = Iceberg(lake / "faq")
    dropped.delete(ROWS["r0"])
    dropped.catalog.drop_table("lake.faq")
    Iceberg(lake / "faq", NEW)
    assert read(lake / "faq") == NEW


def test_two_iceberg_commits_of_one_number_are_left_to_the_catalog(lake):
    Iceberg(lake / "faq")
    last = max(lake.rglob("*.metadata.json"))
    shutil.copy(last, last.with_name(f"{last.name[:6]}{'0' * 36}.metadata.json"))
    with pytest.raises(InputError, match="only its catalog knows"):
        read(lake / "faq")


@pytest.mark.parametrize("name", ["v9.metadata.json", f"{uuid.UUID(int=1)}.metadata.json"])
def test_other_writers_names_for_metadata_mark_an_iceberg_table(name, lake):
    Iceberg(lake / "faq").delete(ROWS["r0"])
    *earlier, last = sorted(lake.rglob("*.metadata.json"))
    for path in earlier:
        path.unlink()
    last.rename(last.with_name(name))
    assert read(lake / "faq") == without("r0")


@pytest.mark.parametrize(
    ("format", "marker"), [("Hudi", ".hoodie/hoodie.properties"), ("Paimon", "snapshot/snapshot-1")]
)
def test_a_table_of_another_format_is_refused_unless_it_is_excluded(lake, format, marker):
    rows = parquet(id=["r"], text=["Deleted."])
    write(lake / "faq", {marker: "", "bucket-0/old.parquet": rows})
    with pytest.raises(InputError, match=f"lake/faq is a {format} table"):
        read(lake)
    assert read(lake, exclude=("faq/*",)) == NOTE
