"""Keeps a question within what one answer can cover, and what the reader can read whole."""

from lorakiln.answering.modes import Query
from lorakiln.answering.readers.models import ReaderModels, load_reader
from lorakiln.answering.snapshot import SnapshotView
from lorakiln.queries.forms import MAX_PARTS, clauses, parts_of
from lorakiln.schemas.asking import Mode
from lorakiln.schemas.errors import InputError
from lorakiln.text.english import POINTERS
from lorakiln.text.sentences import words

SHORTENED = '\n\n(The message was too long to read whole. This answers only: "{}")'


def shortened(view: SnapshotView, mode: Mode, query: Query) -> str | None:
    """Returns the sentences that ask, if the whole question is too long for the reader.

    Raises if it asks too many things, or if those sentences are too long as well.
    """
    is_known = query.correction or (query.hits and query.hits[0].passage.kind == "pair")
    if is_known or mode in ("context", "combine", "closed-book"):
        return None
    if (count := len(parts_of(query.question))) > MAX_PARTS:
        raise InputError(
            f"the message asks {count} questions, and an answer covers up to {MAX_PARTS}; "
            "ask them separately"
        )
    models = (view.settings.reader or mode == "reader") and load_reader(view.settings, view.runtime)
    if not isinstance(models, ReaderModels) or models.extractor.spans.fits(query.question):
        return None
    fits, found = models.extractor.spans.fits, clauses(query.question)
    places = [n for n, (_, asks) in enumerate(found) if asks] or [len(found) - 1]
    asked = " ".join(word for n in places for word in found[n][0].split())
    if not (asked and fits(asked)):
        raise InputError(
            "the question is too long for the reader, which takes about 100 words; ask it in a "
            "shorter sentence of its own, or in the mode context"
        )
    with_subject = " ".join([*found[places[0] - 1][0].split(), asked])
    leans_back = places[0] and not POINTERS.isdisjoint(words(asked))
    return with_subject if leans_back and fits(with_subject) else asked
