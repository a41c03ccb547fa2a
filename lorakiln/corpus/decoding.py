"""Bytes as text, whichever editor or system saved them."""

import codecs
import io
import re
from collections.abc import Iterator
from itertools import chain

from lorakiln.corpus import limits

_FIX = "save it as UTF-8"
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_CONTROLS = bytes([*range(9), *range(14, 26), *range(28, 32)])
_NON_ASCII = re.compile(rb"[\x80-\xff]")
_USUAL_UTF8 = re.compile(rb"[\xc2\xc3][\x80-\xbf]|\xe2\x80[\x80-\xbf]")
_UNDECODED = re.compile("[\udc80-\udcff]")
# The detector knows no Mac or DOS encoding. Read as Windows-1252, those have capitals inside words.
_NOT_WESTERN = re.compile(
    "[a-z][\xc0-\xd6\xd8-\xde\u0152\u0160\u0178\u017d]|\u2030[A-Za-z]|[\xfe\xff]{2}|[\udc80-\udcff]"
)


def decoded(blocks: Iterator[bytes], declared: str | None = None) -> Iterator[str]:
    """Every line ends in a line feed. A damaged byte is left in for `intact` to find, so that it
    spoils one row and not its table. `declared` is believed if the bytes are not UTF-8.
    """
    first = next(blocks, b"")
    encoding = _wide_or_marked(first)
    rest = chain([first], blocks)
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    if not encoding and len(first) - len(first.translate(None, _CONTROLS)) > len(first) / 20:
        raise ValueError(f"it holds NUL or other control bytes, so it is not text; {_FIX}")
    for piece in _decode(rest, encoding) if encoding else _decode_unmarked(rest, declared):
        yield newlines.decode(piece)
    yield newlines.decode("", final=True)


def lines(pieces: Iterator[str]) -> Iterator[str]:
    """Without their endings."""
    rest, count = "", 0
    for piece in pieces:
        *whole, rest = (rest + piece).split("\n")
        if len(whole[0] if whole else rest) > limits.ROW:
            raise limits.too_long(f"line {count + 1}")
        count += len(whole)
        yield from whole
    if rest:
        yield rest


def whole_text(blocks: Iterator[bytes], declared: str | None = None) -> str:
    found = []
    for number, line in enumerate(lines(decoded(blocks, declared)), start=1):
        try:
            found.append(intact(line))
        except ValueError as error:
            raise ValueError(f"line {number}: {error}") from None
    return "\n".join(found).removesuffix("\x1a")


def intact(text: str) -> str:
    if "\0" in text:
        raise ValueError(f"it holds NUL bytes, so it is not text; {_FIX}")
    if not text.isascii() and (match := _UNDECODED.search(text)):
        byte = ord(match[0]) - 0xDC00
        raise ValueError(f"the byte {byte:#x} is not valid UTF-8, nor is it Windows-1252; {_FIX}")
    return text


def _wide_or_marked(start: bytes) -> str | None:
    for mark, encoding in _MARKS.items():
        if start.startswith(mark):
            return encoding
    # Without its mark, UTF-16 shows only where most characters are ASCII: every other byte is 0.
    for encoding, high in (("utf-16-le", start[1::2]), ("utf-16-be", start[::2])):
        if len(start) % 2 == 0 and high.count(0) > len(high) / 2:
            sample = start.decode(encoding, "replace").encode()
            if sample.translate(None, _CONTROLS) == sample:
                return encoding
    return None


def _decode_unmarked(blocks: Iterator[bytes], declared: str | None) -> Iterator[str]:
    """The first bytes that are not ASCII decide, however far into the file they are."""
    for block in blocks:
        if block.isascii():
            yield block.decode()
        else:
            following = next(blocks, b"")
            encoding = _narrow(block + following, not following, declared)
            yield from _decode(chain([block, following], blocks), encoding)


def _narrow(sample: bytes, is_last: bool, declared: str | None) -> str:
    text = codecs.getincrementaldecoder("utf-8")("surrogateescape").decode(sample, is_last)
    bad = len(_UNDECODED.findall(text))
    good = len(text) - len(text.encode("ascii", "ignore")) - bad
    if not bad or good > 4 * bad:
        return "utf-8"
    if declared:
        return declared
    if _USUAL_UTF8.search(sample):
        return "utf-8"
    from chardetng_py import detect  # late, so that `submit` works without it

    # The detector takes a price's pound sign for Polish, and a lone a with circumflex for Latvian.
    evidence = re.sub(rb"\xa3(?=[\d ])|(?<=[a-z])\xe2(?=[a-z])", b"", sample)
    guess = detect(evidence) if _NON_ASCII.search(evidence) else "windows-1252"
    western = sample.decode("cp1252", "surrogateescape")
    if not _NOT_WESTERN.search(western) and sample.decode(guess, "replace") == western:
        return "cp1252"
    if bad < 4:  # stray bytes, which spoil only their rows
        return "utf-8"
    hint = "" if guess == "windows-1252" else f" (it may be {guess})"
    raise ValueError(f"it is not valid UTF-8, nor UTF-16 or Windows-1252{hint}; {_FIX}")


def _decode(blocks: Iterator[bytes], encoding: str) -> Iterator[str]:
    errors = "surrogateescape" if encoding.startswith("utf-8") else "strict"
    decoder = codecs.getincrementaldecoder(encoding)(errors)
    try:
        for block in blocks:
            if encoding == "cp1252" and _USUAL_UTF8.search(block):
                raise ValueError(f"it mixes Windows-1252 with UTF-8; {_FIX}")
            yield decoder.decode(block)
        yield decoder.decode(b"", final=True)
    except UnicodeDecodeError:
        raise ValueError(f"it is not valid {encoding.upper()} throughout; {_FIX}") from None
