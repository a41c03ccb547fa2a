"""Notices when a second retrieved passage answers a question of fact differently."""

from dataclasses import replace

from lorakiln.answering.candidate import Candidate
from lorakiln.answering.driver import Steps
from lorakiln.answering.hops import Answerer, joined
from lorakiln.answering.request import Query
from lorakiln.answering.snapshot import SnapshotView
from lorakiln.queries.forms import form_of, parts_of
from lorakiln.schemas.records import Hit, titled
from lorakiln.text.english import stems
from lorakiln.text.sentences import sentences

SHARED = 0.75
"""A rival's sentence has this share of the question's words that the cited one has."""
MAX_WORDS = 6
"""Longer answers may well be the same in other words."""
CONFIDENCE = 0.5
"""At most one of the two is right."""


def compared(view: SnapshotView, query: Query, first: Candidate, look_up: Answerer) -> Steps:
    """Returns the candidate as it is, or with a rival's answer beside it and both cited."""
    is_one_fact = form_of(query.question) == "fact" and not parts_of(query.question)[1:]
    if query.correction or not (first.supported and is_one_fact):
        return first
    said = stems(first.text) - stems(query.question)
    rival = next((hit for hit in query.hits if _may_differ(query.question, said, first, hit)), None)
    if rival is None:
        return first
    second = yield from look_up(view, replace(query, hits=[rival]))
    if not (second.supported and differ(said, stems(second.text) - stems(query.question))):
        uses = list(first.uses)
        if uses[n := query.hits.index(rival)].route == "unused":
            uses[n] = second.uses[0]
        return replace(first, uses=uses)
    second = replace(second, uses=[replace(second.uses[0], reason="disagrees")])
    both = joined([(query, first), (query, second)])
    return replace(
        both,
        text=", or ".join(f"{e.text} ({e.citations[0].document})" for e in (first, second)),
        confidence=min(both.confidence, CONFIDENCE),
        token_ends=both.token_ends or view.token_ends,
        hops=[],
        disagreement=True,
    )


def differ(one: set[str], other: set[str]) -> bool:
    """Compares two answers' stems: by their numbers if they have any, and else by their words."""
    numbers = [{stem for stem in each if stem[0].isdigit()} for each in (one, other)]
    if any(numbers):
        return not (numbers[0] <= numbers[1] or numbers[1] <= numbers[0])
    fewer, more = sorted(map(len, (one, other)))
    return 0 < fewer <= more <= MAX_WORDS and 2 * len(one & other) <= fewer


def _may_differ(question: str, said: set[str], first: Candidate, hit: Hit) -> bool:
    """Says, with no model, whether a sentence of the hit is on the matter and lacks that answer."""
    citation = first.citations[0]
    cited, passage = first.hits[citation.source].passage, hit.passage
    sought = stems(question) & stems(titled(cited.title, citation.sentence))
    whole = stems(passage.titled)
    names = stems(" ".join(word for word in question.split()[1:] if not word.islower()))
    # One section that names two things lists them, and doesn't contradict itself.
    is_beside = (passage.document, passage.title) == (cited.document, cited.title)
    if is_beside or passage.key == cited.key or not (said and sought) or not names <= whole:
        return False
    each = (stems(titled(passage.title, sentence)) for sentence in sentences(passage.text))
    return any(len(own & sought) >= SHARED * len(sought) and not said <= own for own in each)
