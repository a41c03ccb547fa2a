import gzip
import sys

import pytest
from pydantic import ValidationError

from lorakiln.corpus.converters import _imported
from lorakiln.corpus.scan import scan
from lorakiln.schemas.config import Chunking, Reading
from lorakiln.schemas.errors import ConfigError
from tests.corpora import write

MODULE = """
def convert(data, name):
    print("working")
    if data == b"exit":
        raise SystemExit(1)
    answers = {b"none": None, b"blank": " "}
    return answers.get(data, f"# {name}\\n\\n{data.decode().upper()}")
"""


@pytest.fixture(autouse=True)
def module(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(write(tmp_path / "code", {"own_converter.py": MODULE}))
    yield
    sys.modules.pop("own_converter", None)
    _imported.cache_clear()


def scanned(folder, files, converter="own_converter:convert", **settings):
    reading = Reading(converter=converter, **settings)
    source = write(folder / "docs", files)
    with scan([source], Chunking(method="none", words=10), reading) as corpus:
        found = corpus.spool.passages(corpus.documents)
        return {p.document: (p.title, p.text) for p in found}, corpus.problems


def test_a_converter_gets_the_files_that_match_whatever_their_format(tmp_path, capsys):
    files = {"sub/a.odt.gz": gzip.compress(b"oars"), "b.csv": "keel", "c.md": "mast"}
    assert scanned(tmp_path, files, converter_files="*.odt,*.csv") == (
        {"sub/a.odt.gz": ("sub/a.odt", "OARS"), "b.csv": ("b.csv", "KEEL"), "c.md": ("", "mast")},
        [],
    )
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"\xff", "UnicodeDecodeError"),
        (b"exit", "SystemExit"),
        (b"none", "None"),
        (b"blank", "no text"),
    ],
)
def test_a_converter_that_fails_costs_only_that_file(tmp_path, data, cause):
    documents, (problem,) = scanned(tmp_path, {"a.pdf": data, "b.pdf": b"oars"})
    assert (list(documents), problem.document) == (["b.pdf"], "a.pdf")
    assert cause in problem.message


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("no_such_module:convert", "PYTHONPATH"),
        ("own_converter:missing", "has no attribute"),
        ("own_converter:__name__", "not a function"),
        ("docling", "the extra docling"),
    ],
)
def test_one_that_cannot_be_loaded_is_a_settings_error(tmp_path, monkeypatch, name, cause):
    monkeypatch.setitem(sys.modules, "docling", None)
    with pytest.raises(ConfigError, match=f"source.converter: .*{cause}"):
        scanned(tmp_path, {"a.md": "Not even for the converter."}, name)


def test_settings_check_the_name_and_import_nothing():
    with pytest.raises(ValidationError, match=r"package\.module:function"):
        Reading(converter="own_converter.convert")
    stored = Reading(converter="own_converter:convert").model_dump_json()
    assert Reading.model_validate_json(stored).converts("a.PDF")
    assert "own_converter" not in sys.modules
    assert Reading(converter="").converter is None
