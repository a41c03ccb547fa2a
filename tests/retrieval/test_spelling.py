import pytest

from lorakiln.retrieval.spelling import Speller
from lorakiln.text.sentences import words

TEXT = """The Leeds depot opens at nine. Invoices need a separate receipt. The lion and the spider
want a task done. Ask Martina Okonkwo about ports, Centrix, MSSQL, kubernetes and order KVT-8090."""
SPELLER = Speller(set(words(TEXT)).__contains__, {"porto"}.__contains__)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("wen dose teh depto open", "when does the depot open"),
        ("Wich invoces need a seperate reciept?", "Which invoices need a separate receipt?"),
        ("invpice (reciept),  deppot's", "invoice (receipt),  depot's"),
        ("Who is Martina Oknokwo?", "Who is Martina Okonkwo?"),
        ("kuberntes", "kubernetes"),
    ],
)
def test_a_slip_is_mended_towards_the_passages_words(typed, meant):
    assert SPELLER.mended(typed) == meant


@pytest.mark.parametrize(
    "question",
    [
        "what dose is safe",
        "is lyon a despot",
        "where is porto",
        "Who is Matina?",
        "Wen Okonkwo",
        "is zentrix or centrex like mysql",
        "spyder by trask",
        "it wasnt so, and they dont",
        "KVT-8091 depto7 --depto depto.txt a/depto f(depto) DEPTO dePto",
        'what do `run depto now` and "the depto is" mean',
        "how much is the alowance",
        pytest.param("depto " * 100, id="pasted"),
        "Wann öffnet das Depot?",
    ],
)
def test_real_words_names_ids_code_and_what_the_passages_lack_stay(question):
    assert SPELLER.mended(question) == question
