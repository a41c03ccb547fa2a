"""Workers read a large corpus in pieces, and the result is what the driver alone would read."""

from itertools import islice

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lorakiln.corpus import sharding
from lorakiln.corpus.pieces import unpacked_shard
from lorakiln.corpus.sharding import Workers
from lorakiln.objects.locate import locate
from lorakiln.workers import read as worker
from lorakiln.workers.read import ReadWorker
from tests.corpora import write
from tests.corpus import awkward
from tests.corpus.awkward import files_read, lines, scanned

ROWS = [{"id": n, "text": text} for n, text in enumerate(awkward.TEXTS)]


@pytest.fixture(autouse=True)
def _small_pieces(monkeypatch):
    awkward.shard_everything(monkeypatch)


def workers(most=None, between=lambda: None, pieces=None):
    def read(recipe, shards):
        if pieces is not None:
            pieces.extend(piece for shard in shards for piece in unpacked_shard(shard))
        for result in islice(map(ReadWorker(recipe), shards), most):
            yield result
            between()

    return Workers(read, are_needed=True)


def test_workers_find_and_say_what_the_driver_does(location, caplog):
    for name, data in awkward.files().items():
        locate(location).create(name, data if isinstance(data, bytes) else data.encode())
    alone, pieces = scanned(location, caplog), []
    with files_read() as here:
        assert scanned(location, caplog, workers(pieces=pieces)) == alone
    assert here == ["broken.pdf"]
    assert {p.file.name for p in pieces if p.slice} == {"a.jsonl", "b.parquet", "c.jsonl"}
    assert len(alone["problems"]) > 5
    assert len(alone["warnings"]) > 3


@pytest.mark.parametrize("group", [1, 7, 60])
def test_parquet_is_sliced_whatever_its_row_groups(tmp_path, caplog, monkeypatch, group):
    monkeypatch.setattr(sharding, "SLICE_BYTES", 2000)
    pq.write_table(pa.Table.from_pylist(ROWS), tmp_path / "t.parquet", row_group_size=group)
    alone, pieces = scanned(tmp_path, caplog), []
    with files_read() as here:
        assert scanned(tmp_path, caplog, workers(pieces=pieces)) == alone
    assert (here, len(alone["documents"])) == ([], len(ROWS))
    assert 1 < len(pieces) < len(ROWS)


def test_own_pairs_reach_the_rows_that_workers_read(tmp_path, caplog):
    pairs = lines([{"question": "Who?", "answer": "She.", "document": "50"}])
    write(tmp_path, {"c/t.jsonl": lines(ROWS), "pairs.jsonl": pairs})
    alone = scanned(tmp_path / "c", caplog, pairs=str(tmp_path / "pairs.jsonl"))
    assert scanned(tmp_path / "c", caplog, workers(), pairs=str(tmp_path / "pairs.jsonl")) == alone
    assert [p.document for p in alone["passages"] if p.kind == "pair"] == ["50"]


@pytest.mark.parametrize("most", [0, 2, 9, 16])
def test_the_driver_goes_on_where_workers_stop(tmp_path, caplog, most):
    write(tmp_path, {name: data for name, data in awkward.files().items() if "pdf" not in name})
    alone, sharded = scanned(tmp_path, caplog), scanned(tmp_path, caplog, workers(most))
    assert set(sharded.pop("warnings")) == set(alone.pop("warnings"))
    assert sharded == alone


@pytest.mark.parametrize("theirs", [{}, {"t.jsonl": lines(ROWS[::-1]), "a.txt": "Their own."}])
def test_the_driver_reads_a_folder_that_workers_lack_or_have_another_of(
    tmp_path, caplog, monkeypatch, theirs
):
    ours = write(tmp_path / "laptop", {"t.jsonl": lines(ROWS), "a.txt": "The user's."})
    other = locate(write(tmp_path / "node", theirs))
    monkeypatch.setattr("lorakiln.corpus.pieces.locate", lambda uri: other)
    with files_read() as here:
        sharded = scanned(ours, caplog, workers())
    assert (here, sharded) == (["a.txt", "t.jsonl"], scanned(ours, caplog))


def test_workers_ask_only_once_for_a_source_that_refuses_them(tmp_path, caplog, monkeypatch):
    def refuse(file):
        asked.append(file.name)
        raise PermissionError

    asked = []
    monkeypatch.setattr(worker, "is_as_listed", refuse)
    write(tmp_path, {"a.txt": "One.", "b.txt": "Two."})
    assert (scanned(tmp_path, caplog, workers()), asked) == (scanned(tmp_path, caplog), ["a.txt"])


def test_a_table_that_is_rewritten_meanwhile_is_damaged_and_not_shortened(tmp_path, caplog):
    write(tmp_path, {"t.jsonl": lines(ROWS)})
    found = scanned(
        tmp_path, caplog, workers(between=lambda: write(tmp_path, {"t.jsonl": lines(ROWS[1:])}))
    )
    (problem,) = found["problems"]
    assert problem.document is None
    assert problem.message.endswith("t.jsonl: it changed while it was read; bake again")


def test_a_table_may_grow_while_it_is_read(tmp_path, caplog):
    before = scanned(write(tmp_path, {"t.jsonl": lines(ROWS[:40])}), caplog)
    growing = workers(between=lambda: write(tmp_path, {"t.jsonl": lines(ROWS)}))
    assert scanned(tmp_path, caplog, growing) == before


def test_the_driver_streams_a_large_table_that_cannot_be_sliced(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(sharding, "LARGEST_WHOLE_TABLE", 1000)
    table = "id,text\n" + "".join(f"{row['id']},{row['text']}\n" for row in ROWS)
    write(tmp_path, {"a.txt": "Before.", "t.csv": table, "z.txt": "After."})
    with files_read() as here:
        sharded = scanned(tmp_path, caplog, workers())
    assert (here, sharded) == (["t.csv"], scanned(tmp_path, caplog))
