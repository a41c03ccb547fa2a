"""Finds passages in another language than the augmenter's prompts, which it tends to write in."""

from collections.abc import Iterable
from functools import cache

from py3langid.langid import MODEL_FILE, LanguageIdentifier

from lorakiln.schemas.config import Prompts
from lorakiln.schemas.records import Passage

_MIN_CONFIDENCE = 0.6  # code, tables and lists of names stay below it
_NO_LANGUAGE = ("und", "zxx")


def foreign_documents(passages: Iterable[Passage], prompts: Prompts) -> dict[str, str]:
    """Maps each document that has such a passage to the code of that passage's language."""
    expected = {"en", *_NO_LANGUAGE, *map(_language, filter(None, prompts.model_dump().values()))}
    found = ((each.document, _language(each.text)) for each in passages if each.kind == "text")
    return {document: language for document, language in found if language not in expected}


def _language(text: str) -> str:
    return _identifier().classify(text)[0]


@cache
def _identifier() -> LanguageIdentifier:
    return LanguageIdentifier.from_model_file(
        MODEL_FILE, norm_probs=True, min_confidence=_MIN_CONFIDENCE
    )
