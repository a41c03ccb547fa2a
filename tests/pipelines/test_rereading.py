import os

import pytest

from lorakiln.corpus import chunking
from lorakiln.formats.html import reader
from tests.corpora import write

FILES = {
    "fares.html": "<p>The fare is <s>15</s>18 crowns.",
    "hours.html": "<p>The gate opens at nine.",
    "note.md": "Oskar repairs the boats. <!-- ask Ida -->",
    "plain.md": "Ida keeps the bees.",
}


def test_a_dry_run_tells_what_an_older_reader_misread_from_what_was_edited(bake, tmp_path, store):
    corpus = write(tmp_path / "corpus", FILES)
    with pytest.MonkeyPatch.context() as older:
        older.setattr(reader, "drop_unseen", lambda page: [])
        older.setattr(chunking, "without_unseen", lambda text: text)
        bake(corpus, store)
    write(corpus, {"hours.html": "<p>The gate opens at ten."})
    os.utime(corpus / "hours.html", (1, 1))  # as unzipping an older version would leave it
    report = bake(corpus, store, dry_run=True)
    assert {each.document: (each.reason, each.trained) for each in report.plan.documents} == {
        "fares.html": ("reread", 1),
        "note.md": ("reread", 1),
        "hours.html": ("changed", 1),
    }
    assert (report.documents.changed, report.documents.unchanged) == (3, 1)
