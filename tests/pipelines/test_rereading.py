import pytest

from lorakiln.corpus import chunking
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
