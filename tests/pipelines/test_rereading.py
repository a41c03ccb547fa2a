import pytest

from lorakiln.corpus import chunking
from lorakiln.schemas.errors import RefusedError
from tests.corpora import write

FILES = {
    "hours.html": "<p>The gate opens at nine.",
    "note.md": "Oskar repairs the boats. <!-- ask Ida -->",
    "plain.md": "Ida keeps the bees.",
}


def test_a_dry_run_tells_a_text_that_is_cut_differently_from_an_edit(bake, tmp_path, store):
    corpus = write(tmp_path / "corpus", FILES)
    with pytest.MonkeyPatch.context() as older:
        older.setattr(chunking, "without_unseen", lambda text: text)
        bake(corpus, store)
    write(corpus, {"hours.html": "<p>The gate opens at ten."})
    report = bake(corpus, store, dry_run=True)
    assert {each.document: (each.reason, each.trained) for each in report.plan.documents} == {
        "note.md": ("reread", 1),
        "hours.html": ("changed", 1),
    }
    assert (report.documents.changed, report.documents.unchanged) == (2, 1)


def test_a_refresh_mends_only_the_passages_that_had_escapes(bake, tmp_path, store):
    corpus = write(tmp_path / "corpus", FILES | {"kiln.md": r"Run stop\-kiln\."})
    with pytest.MonkeyPatch.context() as older:
        older.setattr(chunking, "as_shown", lambda text, **_: text)
        bake(corpus, store, max_passages=0)
    assert bake(corpus, store, max_passages=0).documents.changed == 1
    assert bake(corpus, store, max_passages=0).documents.changed == 0


def test_rows_stay_if_their_file_becomes_a_pointer_or_a_plain_table(bake, tmp_path, store):
    rows = "".join(f"{n},Shelf {n} holds the glazes.,North\n" for n in range(3))
    corpus = write(tmp_path / "corpus", FILES | {"t.csv": f"id,text,wing\n{rows}"})
    bake(corpus, store, max_passages=0)
    write(corpus, {"t.csv": f"id,body,wing\n{rows}"})
    with pytest.raises(RefusedError, match="allow-mass-delete"):
        bake(corpus, store, max_passages=0)
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0f' * 32}\nsize 91\n"
    write(corpus, {"t.csv": pointer, "plain.md": pointer})
    report = bake(corpus, store, max_passages=0)
    assert (report.documents.removed, report.documents.changed) == (0, 0)
