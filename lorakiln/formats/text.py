"""Decodes bytes into text, and normalises it."""

import codecs
import io
import re
import unicodedata
from collections.abc import Iterator
from itertools import chain

from lorakiln.formats import limits

_FIX = "save it as UTF-8"
_UNICODE = ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
# Of these only cp1252 is read. The others are listed so that they are not mistaken for it.
_LEGACY = [
    *(f"cp{page}" for page in (*range(1250, 1258), 850, 866, 874, 932, 949)),
    *("iso8859-2", "koi8-r", "mac-roman", "euc-jp", "gb18030", "big5"),
]
_NEVER_CP1252 = re.compile(
    rb"[\xc2\xc3][\x80-\xbf]|\xe2\x80[\x80-\xbf]|[a-z][\xc3-\xc5](?:[\x80-\xbf]|\Z)|\xff\xfe|\A\x89PNG"
)
"""Matches UTF-8's accents and quotes, whole or cut, and the marks of UTF-16 and PNG."""
_LONG_ASCII = re.compile(rb"([\t-\r -~]{30})[\t-\r -~]+([\t-\r -~]{30})")
_CONTROLS = bytes([*range(9), *range(14, 26), *range(28, 32)])
_UNSPACED = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]")  # Thai, Lao, kana, Han
_UNDECODED = re.compile("[\udc80-\udcff]")


def decode(blocks: Iterator[bytes], declared: str | None = None) -> Iterator[str]:
    """Yields the text in pieces, with every line ending as a line feed.

    Invalid UTF-8 is left in for `check_text` to find, so that it fails one row and not its table.
    """
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    for number, piece in enumerate(_decode(blocks, declared)):
        data = b"" if number else piece.encode(errors="replace")
        if len(data) - len(data.translate(None, _CONTROLS)) > len(data) / 20:
            raise ValueError(f"it holds NUL or other control bytes, so it is not text; {_FIX}")
        yield newlines.decode(piece)
    yield newlines.decode("", final=True)


def _decode(blocks: Iterator[bytes], declared: str | None) -> Iterator[str]:
    """Passes ASCII through, so that the first other bytes decide, however late they come."""
    context = b""
    while (block := next(blocks, b"")).isascii() and b"\0" not in block:
        if not block:
            return
        yield block.decode()
        context = block[-30:]
    following = next(blocks, b"")
    encoding = _encoding(context + block + following, declared)
    errors = "surrogateescape" if encoding.startswith("utf-8") else "strict"
    decoder = codecs.getincrementaldecoder(encoding)(errors)
    try:
        for data in chain([block, following], blocks):
            if encoding == "cp1252" and _NEVER_CP1252.search(data):
                raise ValueError(f"it mixes Windows-1252 with UTF-8; {_FIX}")
            yield decoder.decode(data)
        yield decoder.decode(b"", final=True)
    except UnicodeDecodeError:
        raise ValueError(f"it is not valid {encoding.upper()} throughout; {_FIX}") from None


def _encoding(sample: bytes, declared: str | None) -> str:
    """Returns the encoding that chardet finds. If that is not one we read, returns UTF-8."""
    import chardet  # late, so that `submit` works without it

    # chardet rules UTF-8 out for one bad byte, and would then garble all the rest.
    text = sample.decode(errors="surrogateescape")
    invalid = len(_UNDECODED.findall(text))
    valid = len(text) - len(text.encode("ascii", "ignore")) - invalid
    if declared and invalid and valid <= 4 * invalid:
        return declared
    is_utf8 = valid > invalid or not invalid or _NEVER_CP1252.search(sample)
    sample = _LONG_ASCII.sub(rb"\1\2", sample)  # chardet scores only the first 16 KiB
    guesses = chardet.detect_all(
        sample,
        include_encodings=_UNICODE + (["utf-8"] if is_utf8 else _LEGACY),
        ignore_threshold=True,
        compat_names=False,
        no_match_encoding=None,
    )
    best = guesses[0]["encoding"] or "utf-8"
    if best.startswith("utf"):
        return best
    # A text with few accents scores nearly the same in several encodings.
    tie = 0.85 * guesses[0]["confidence"] - 0.004
    is_tied = any(g["encoding"] == "cp1252" and g["confidence"] >= tie for g in guesses)
    reads_alike = sample.decode(best, "replace") == sample.decode("cp1252", "ignore")
    return "cp1252" if is_tied or reads_alike else "utf-8"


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


def read_text(blocks: Iterator[bytes], declared: str | None = None) -> str:
    found = []
    for number, line in enumerate(lines(decode(blocks, declared)), start=1):
        try:
            found.append(check_text(line))
        except ValueError as error:
            raise ValueError(f"line {number}: {error}") from None
    return "\n".join(found).removesuffix("\x1a")


def check_text(text: str) -> str:
    if "\0" in text:
        raise ValueError(f"it holds NUL bytes, so it is not text; {_FIX}")
    if not text.isascii() and (match := _UNDECODED.search(text)):
        byte = ord(match[0]) - 0xDC00
        raise ValueError(f"the byte {byte:#x} is not valid UTF-8, nor is it Windows-1252; {_FIX}")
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
