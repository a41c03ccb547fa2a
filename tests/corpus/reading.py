"""Makes a file, and reads it as a bake would."""

import io

import pyarrow as pa
import pyarrow.parquet as pq

from lorakiln.corpus.chunking import passages
from lorakiln.corpus.readers import read_file
from lorakiln.corpus.sources import lone_file
from lorakiln.schemas.config import Chunking, Reading
from lorakiln.schemas.records import Document, Problem
from tests.corpora import write


def parquet(**columns):
    pq.write_table(pa.table(columns), sink := io.BytesIO())
    return sink.getvalue()


def read(folder, name, content, **settings):
    """Its documents as (id, title, text), and its problems."""
    items = _items(folder, name, content, **settings)
    documents = [(each.id, each.title, each.text) for each in items if isinstance(each, Document)]
    return documents, [each for each in items if isinstance(each, Problem)]


def text_of(folder, name, content):
    (document,) = _items(folder, name, content)
    return document.text


def titled_passages(folder, name, content):
    (document,) = _items(folder, name, content)
    return [(p.title, p.text) for p in passages(document, Chunking(method="content", words=10))]


def refusal(folder, name, content):
    """The message of the one problem that hides the whole file."""
    documents, (problem,) = read(folder, name, content)
    assert documents == []
    assert problem.message.startswith(str(folder / name))
    return problem.message


def _items(folder, name, content, **settings):
    write(folder, {name: content})
    return list(read_file(lone_file(str(folder / name)), Reading(**settings)))
