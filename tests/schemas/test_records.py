import pytest

from lorakiln.schemas.records import Passage


@pytest.mark.parametrize(
    ("document", "title", "about"),
    [
        ("crew/Ida_Voss.md", "", "crew > Ida Voss"),
        ("@hr/leave.PDF.gz", "Leave > Parents", "hr > Leave > Parents"),
        ("report-2031.docx", "Report", "report-2031 > Report"),
        ("v1.2/notes.txt", "", "v1.2 > notes"),
        ("fares.csv/0123456789abcdef", "Night bus", "fares > Night bus"),
        ("ORD-7713", "Late parcel", "ORD-7713 > Late parcel"),
        ("Tides-3", "Tides", "Tides"),
        ("17", "", ""),
    ],
)
def test_a_passage_is_about_its_files_name_and_its_title(document, title, about):
    assert Passage(document, 0, title, "Text.").about == about


def test_an_own_pair_is_about_its_question_alone():
    assert Passage("bees.md", 0, "Who?", "Zuzu", "pair").about == "Who?"
