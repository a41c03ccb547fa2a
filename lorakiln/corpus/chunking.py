"""Cuts a document into passages at boundaries that its content chooses.

A text that is too long is cut at its best boundary, and so on with each half. Boundaries are ranked
by their kind and then by a hash of the words after them, never by their position, so an edit leaves
the cuts elsewhere in place.
"""

import re
import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise, starmap

from lorakiln.corpus.structure import Structure, without_wide_tables
from lorakiln.formats.front_matter import front_matter
from lorakiln.formats.inline import as_shown
from lorakiln.formats.markdown import (
    LONGEST_TITLE,
    MarkdownSection,
    sections,
    without_first_heading,
    without_heading_escapes,
)
from lorakiln.formats.markup import with_plain_tables, without_unseen
from lorakiln.schemas.config import Chunking
from lorakiln.schemas.records import Document, Passage
from lorakiln.text.sentences import length, sentence_starts

_PARAGRAPH, _SENTENCE, _LINE, _WORD, _CHARACTER = range(5)
_FALLBACK_BOUNDARIES = {
    _LINE: re.compile(r"(?<=\n)."),
    _WORD: re.compile(r"(?<=\s)\S"),
    _CHARACTER: re.compile(r"\S{1,30}"),
}
SHORTEST, LONGEST = 0.4, 1.6  # the bounds of a cut passage, as multiples of `chunking.words`
LONGEST_LINE = 5  # up to this multiple, a line of code or of a Markdown table stays whole
LONGEST_BLOCK = 10  # up to this multiple, a block of code stays whole
LONGEST_LIST = 2.5  # up to this multiple, a list or an item stays whole
LONGEST_HEADER = 3  # up to this multiple, a table's header is repeated in each passage
_SHORTENED_TITLE = 100  # characters


def passages(document: Document, chunking: Chunking) -> list[Passage]:
    pieces = [piece for piece in _titled_pieces(document, chunking) if piece[1]]
    if document.markdown:
        pieces = [(title, without_heading_escapes(text)) for title, text in pieces]
    return [Passage(document.id, i, title, text) for i, (title, text) in enumerate(pieces)]


def _titled_pieces(document: Document, chunking: Chunking) -> Iterator[tuple[str, str]]:
    document = _as_seen(document, chunking)
    title, text = document.title, document.text
    parts = (sections(text) if document.markdown else []) or [MarkdownSection((), text)]
    if chunking.method == "none" or length(text) <= 2 * chunking.words:
        heading = parts[0].headings[0] if parts[0].headings else ""
        body = without_first_heading(text) if heading and title in ("", heading) else text
        yield title or heading, body or text
        return
    if len(title) > LONGEST_TITLE:
        parts, title = [MarkdownSection((), title), *parts], title[:_SHORTENED_TITLE]
    for part, following in zip(parts, [*parts[1:], MarkdownSection((), "")], strict=True):
        path = " > ".join(name for name in dict.fromkeys((title, *part.headings)) if name)
        if part.text:
            yield from ((path, piece) for piece in _pieces(part.text, document, chunking))
        elif following.headings[: len(part.headings)] != part.headings:
            yield path, part.headings[-1]  # no later title would keep this heading's words


def _as_seen(document: Document, chunking: Chunking) -> Document:
    """Returns the document without its front matter, and without markup that isn't its text."""
    if not document.markdown:
        return document
    front, headers = front_matter(document.text), document.table_headers
    text, is_plain = front.body, chunking.method in ("structure", "blocks")
    if document.markup:
        text = without_unseen(text)
        text, tables = with_plain_tables(text) if is_plain else (text, [])
        rows = {row for table in tables for row in table.text.split("\n")}
        shown = partial(as_shown, keep_links=not is_plain, decoded=rows)
        text = shown(text)
        headers = frozenset(map(shown, headers.union(*(table.table_headers for table in tables))))
    return replace(document, title=front.title or document.title, text=text, table_headers=headers)


def _pieces(text: str, document: Document, chunking: Chunking) -> Iterator[str]:
    words, markdown, headers = chunking.words, document.markdown, document.table_headers
    if chunking.method == "content":
        spans = _cut(
            text, _boundaries(Structure(text, markdown, headers), words, markdown), words, 0
        )
        return (text[start:end].strip() for start, end in spans)
    text = without_wide_tables(text, headers, LONGEST_HEADER * words)
    structure, longest = Structure(text, markdown, headers), LONGEST_BLOCK * words
    kinds = _boundaries(structure, words, markdown)
    tied = structure.ties(kinds, LONGEST_LIST * words) if chunking.method == "blocks" else ()
    kinds = structure.harmless(kinds, longest, tied)
    return starmap(structure.passage, _cut(text, kinds, words, longest))


def _cut(text: str, kinds: dict[int, int], words: int, whole: int) -> Iterator[tuple[int, int]]:
    """Yields the passages' offsets. One of up to `whole` words is never cut to leave a scrap."""
    starts = [0, *sorted(kinds), len(text)]
    before = [0, *accumulate(length(text[start:end]) for start, end in pairwise(starts))]
    ranks = [(kinds.get(s, 0), zlib.crc32(text[s : s + 40].encode())) for s in starts]
    spans = [(0, len(starts) - 1)]
    while spans:
        first, last = spans.pop()
        lowest = bisect_left(before, before[first] + SHORTEST * words)
        highest = bisect_right(before, before[last] - SHORTEST * words)
        longest = LONGEST * words if lowest < highest else max(LONGEST * words, whole)
        if before[last] - before[first] <= longest or last == first + 1:
            yield starts[first], starts[last]
            continue
        middle = (first + last) / 2  # only breaks the ties in text that repeats itself
        candidates = range(lowest, highest) or range(first + 1, last)
        cut = min(candidates, key=lambda i: (ranks[i], abs(i - middle)))
        spans += [(cut, last), (first, cut)]


def _boundaries(structure: Structure, words: int, markdown: bool) -> dict[int, int]:
    """Maps each offset where the text may be cut to its kind of boundary."""
    text, lines, offsets = structure.text, structure.lines, structure.offsets
    code, verbatim = [first is not None for first in structure.fences], structure.verbatim
    rows = [line.lstrip().startswith("|") for line in lines]
    kinds: dict[int, int] = {}
    for start in sentence_starts(text):
        number = structure.line_at(start)
        if start == offsets[number] or not (verbatim[number] or rows[number]):
            kinds[start] = _SENTENCE
    for number in range(1, len(lines)):
        if lines[number].strip() and code[number] and code[number - 1]:
            kinds[offsets[number]] = _LINE
        elif lines[number].strip() and not lines[number - 1].strip():
            kinds[offsets[number]] = _PARAGRAPH
    # What is still too long has no sentences, and is cut wherever does least harm.
    for kind, pattern in _FALLBACK_BOUNDARIES.items():
        for start, end in pairwise([0, *sorted(kinds), len(text)]):
            whole = markdown and kind != _LINE and verbatim[structure.line_at(start)]
            if length(text[start:end]) > (LONGEST_LINE if whole else LONGEST) * words:
                kinds |= {match.start(): kind for match in pattern.finditer(text, start + 1, end)}
    return kinds
