"""A corpus with all that could come out differently when it is read in pieces."""

import gzip
import io
import json
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lorakiln.corpus import sharding
from lorakiln.corpus.scan import scan
from lorakiln.schemas.config import Chunking, Reading
from tests.corpora import sentences
from tests.formats.pdfs import line, pdf

TEXTS = sentences(60)


def lines(rows, end="\n"):
    return "".join(json.dumps(row, ensure_ascii=False) + end for row in rows)


def files():
    rows = [{"id": n, "text": text, "metadata": {"n": n % 3}} for n, text in enumerate(TEXTS[:20])]
    faulty = [{"id": 3, "text": "Again."}, {"text": "No id."}, {"id": "e", "text": " "}]
    unnamed = [{"text": TEXTS[n % 7], "metadata": {"m": n % 2}} for n in range(30)]
    long = [{"id": "long", "title": "Å\u2028", "text": " ".join(TEXTS[:9])}]
    cells = pa.table({"id": [*range(15, 40), None, 20], "text": TEXTS[20:47]})
    pq.write_table(cells, parquet := io.BytesIO(), row_group_size=11)
    return {
        "a.jsonl": "\ufeff" + lines(rows, "\r\n") + "\n{cut\r" + lines(faulty + long).rstrip(),
        "b.parquet": parquet.getvalue(),
        "c.jsonl": lines(unnamed),
        "d.jsonl": lines({"id": f"d{n}", "text": f"Déjà vu, été {n}."} for n in range(40)).encode(
            "cp1252"
        ),
        "e.jsonl.gz": gzip.compress(lines(rows[:2]).encode()),
        "f.jsonl": json.dumps([{"id": f"f{n}", "text": TEXTS[n]} for n in range(9)], indent=1),
        "g.jsonl": lines({"query-id": n, "corpus-id": n, "score": 1} for n in range(30)),
        "broken.pdf": b"Not a PDF.",
        "page.pdf": pdf(line("A page of text.", 700)),
        "page.md": "---\nteam: bees\n---\n# Bees\n\n" + "\n\n".join(TEXTS[50:]),
        "empty.txt": "",
    }


def shard_everything(patch):
    patch.setattr(sharding, "WORTH_SECONDS", 0)
    patch.setattr(sharding, "SLICE_BYTES", 600)


@contextmanager
def files_read():
    """Lists the files that the driver reads itself."""
    read, found = sharding.read_file, []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sharding, "read_file", lambda f, r: found.append(f.name) or read(f, r))
        yield found


def scanned(source, caplog, workers=None, **settings):
    """All that a scan finds and says."""
    caplog.clear()
    chunking, reading = Chunking(method="blocks", words=20), Reading(**settings)
    with scan([source], chunking, reading, workers=workers) as corpus:
        return {
            "documents": [(id, each._replace(number=0)) for id, each in corpus.documents.items()],
            "passages": list(corpus.spool.passages(corpus.documents)),
            "problems": corpus.problems,
            "failures": corpus.failures,
            "warnings": [r.getMessage() for r in caplog.records if r.name.startswith("lorakiln")],
        }
