"""Decodes bytes into text, and normalises it."""

import codecs
import io
import logging
import re
import unicodedata
from collections.abc import Iterator
from itertools import chain

from lorakiln.formats import limits
from lorakiln.formats.errors import FormatError

log = logging.getLogger(__name__)

_FIX = "save it as UTF-8, or name its encoding with --set source.encoding=NAME"
_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
# Mac Roman, cp850, cp874 and cp1257 are left out: with them, Western files are misread.
_LEGACY = (
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256"),
    *("iso8859-2", "koi8-r", "cp866", "cp932", "euc-jp", "cp949", "gb18030", "big5"),
)
_NOT_ASCII = re.compile(rb"[\0\x80-\xff]")  # NUL is half of a character in UTF-16
_CONTEXT, _SAMPLE = 256, 2**14  # bytes; chardet scores no more than the second
_CONTROLS = bytes([*range(9), *range(14, 26), *range(28, 32)])
_UNSPACED = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]")  # Thai, Lao, kana, Han
_UNDECODED = re.compile("[\udc80-\udcff]")


def decode(blocks: Iterator[bytes], name: str, encoding: str | None = None) -> Iterator[str]:
    """Yields the text in pieces, with every line ending as a line feed.

    A text that is not Unicode is read in `encoding`, or else in a guessed one, with a warning.
    Invalid UTF-8 is left in for `check_text` to find, so that it fails one row and not its table.
    """
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    for number, piece in enumerate(_decode(blocks, name, encoding)):
        data = b"" if number else piece.encode(errors="replace")
        if len(data) - len(data.translate(None, _CONTROLS)) > len(data) / 20:
            raise FormatError(f"it holds NUL or other control bytes, so it is not text; {_FIX}")
        yield newlines.decode(piece)
    yield newlines.decode("", final=True)


def _decode(blocks: Iterator[bytes], name: str, given: str | None) -> Iterator[str]:
    """Passes ASCII through, so that the first other bytes decide, however late they come."""
    # ISO-2022-JP writes all of its characters in ASCII's bytes.
    extends_ascii = "a".encode(given or "ascii") == b"a"
    plain = codecs.getincrementaldecoder(given if given and extends_ascii else "ascii")()
    context = b""
    while not (first := _NOT_ASCII.search(block := next(blocks, b""))):
        if not block:
            return
        yield plain.decode(block)
        context = (context + block)[-_CONTEXT:]
    following = next(blocks, b"")
    start = max(0, len(context) + first.start() - _CONTEXT)
    encoding = _encoding((context + block + following)[start:], name, given)
    errors = "surrogateescape" if encoding.startswith("utf-8") else "strict"
    decoder = codecs.getincrementaldecoder(encoding)(errors)
    try:
        yield from map(decoder.decode, chain([block, following], blocks))
        yield decoder.decode(b"", final=True)
    except UnicodeError:
        raise FormatError(f"it is not valid {encoding.upper()} throughout; {_FIX}") from None


def _encoding(sample: bytes, name: str, given: str | None) -> str:
    import chardet  # late, so that `submit` works without it

    found = chardet.detect(
        sample,
        max_bytes=_SAMPLE,
        include_encodings=_UNICODE if given else _UNICODE + _LEGACY,
        compat_names=False,
        no_match_encoding=None,
    )["encoding"]
    if found and found not in _UNICODE:
        log.warning("%s is not UTF-8, and was read as %s; if that is wrong, %s", name, found, _FIX)
    return found or codecs.lookup(given or "utf-8").name


def lines(pieces: Iterator[str]) -> Iterator[str]:
    """Yields each line without its ending."""
    rest, count = "", 0
    for piece in pieces:
        *whole, rest = (rest + piece).split("\n")
        if len(whole[0] if whole else rest) > limits.ROW:
            raise limits.too_long(f"line {count + 1}")
        count += len(whole)
        yield from whole
    if rest:
        yield rest


def read_text(blocks: Iterator[bytes], name: str, encoding: str | None = None) -> str:
    found = []
    for number, line in enumerate(lines(decode(blocks, name, encoding)), start=1):
        try:
            found.append(check_text(line))
        except ValueError as error:
            raise FormatError(f"line {number}: {error}") from None
    return "\n".join(found).removesuffix("\x1a")


def check_text(text: str) -> str:
    if "\0" in text:
        raise FormatError(f"it holds NUL bytes, so it is not text; {_FIX}")
    if not text.isascii() and (match := _UNDECODED.search(text)):
        byte = ord(match[0]) - 0xDC00
        raise FormatError(f"the byte {byte:#x} is not valid UTF-8; {_FIX}")
    return text


def normalized(text: str) -> str:
    """Removes the differences that editors make unasked, which must not retrain anything."""
    lines = unicodedata.normalize("NFC", text).replace("\r\n", "\n").replace("\r", "\n").split("\n")
    return "\n".join(line.rstrip() for line in lines).strip()


def word_count(text: str) -> float:
    """Counts words. Two characters of an unspaced script, or 30 of any other, make one."""
    spaced, unspaced = _UNSPACED.subn(" ", text)
    return unspaced / 2 + sum(max(1, len(word) / 30) for word in spaced.split())


def one_line(text: str) -> str:
    return " ".join(normalized(text).split())
