import pytest
from docutils.parsers.rst import directives

from lorakiln.formats.rst.reader import read_rst
from tests.corpus.reading import text_of


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ("Boats\n=====\n\nOars\n----\n\nTwo *each*.", "# Boats\n\n## Oars\n\nTwo each."),
        (":orphan:\n\n.. a comment\n\n.. _top:\n\nSee `it <http://a.example>`_.", "See it."),
        (":ref:`Fares <f>`, :py:meth:`~a.B.row`, :file:`~/x`", "Fares, row, ~/x"),
        ("10\\ :sup:`5` hours", "10^5 hours"),
        (".. role:: strike\n\n:strike:`15` 18 crowns", "18 crowns"),
        ("c. Moor\n#. Pay", "c. Moor\nd. Pay"),
        ("Fare 12 [#]_\n\n.. [#] In May.", "Fare 12 [1]\n\n[1] In May."),
        (".. warning:: Deep.", "Warning\nDeep."),
        (":Owner: Ann", "Owner:\nAnn"),
        (".. code-block:: sh\n   :caption: Run\n\n   a *b\n     c", "Run\n\n```\na *b\n  c\n```"),
        (".. py:function:: row(*oars)\n   :async:\n\n   It *rows*.", "row(*oars)\nIt rows."),
        (".. confval:: seats\n   :default: ``4``\n\n   At most.", "seats\ndefault: 4\nAt most."),
        (".. deprecated:: 2.1\n   Use oars.", "Deprecated since version 2.1: Use oars."),
        (".. versionadded:: 2.1", "Added in version 2.1."),
        (".. tabs::\n\n   .. tab:: Linux\n\n      Use apt.", "Linux\nUse apt."),
        (".. glossary::\n   :sorted:\n\n   Oar\n      A pole.", "Oar\nA pole."),
        (".. toctree::\n\n   boats\n\nText.", "Text."),
        (".. |y| image:: y.png\n   :alt: Yes\n\nNight: |y|", "Night: Yes"),
    ],
)
def test_the_text_is_what_sphinx_would_show(tmp_path, caplog, source, text):
    assert text_of(tmp_path, "a.rst", source) == text
    assert not caplog.text
    assert "toctree" not in directives._directives


def test_a_table_keeps_its_header_and_merged_cells():
    found = read_rst(
        "+-------+------+\n| Port  | Fare |\n+=======+======+\n"
        "| North | 9    |\n+-------+      +\n| South |      |\n+-------+------+"
    )
    assert found.text == "| Port | Fare |\n| North | 9 |\n| South | 9 |"
    assert found.table_headers == {"| Port | Fare |"}


def test_a_malformed_table_is_kept_with_a_warning():
    found = read_rst("===  ===\nSouthport  12\nEast  4\n===  ===")
    assert "Southport  12" in found.text
    assert "Malformed table" in found.warnings[0]


@pytest.mark.parametrize(
    "directive", ["include:: {}", "raw:: html\n   :file: {}", "csv-table::\n   :file: {}"]
)
def test_no_other_file_is_read(tmp_path, directive):
    (other := tmp_path / "other.txt").write_text("Elsewhere")
    found = read_rst(f"Text.\n\n.. {directive.format(other)}")
    assert "Elsewhere" not in found.text
    assert "line 3" in found.warnings[0]
