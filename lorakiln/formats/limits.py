"""Limits the size and depth of an input. docs/sources.md states each limit."""

from lorakiln.formats.errors import FormatError

MIB = 2**20

ROW = 32 * MIB  # characters in a line of any text, and in a row of a table
TEXT = 128 * MIB  # bytes of a text, Markdown or HTML file, a DOCX's XML, or a PDF's text
BINARY = 1024 * MIB  # bytes of a PDF or DOCX, with its pictures
TABLE = 256 * 1024 * MIB  # bytes of a table, which is streamed
NESTING = 256
COMPRESSION_RATIO = 200  # prose compresses by 3, and repetitive XML by 50
SMALL = 16 * MIB  # up to this unpacked size, any compression ratio is harmless
PDF_MEMORY = 4096 * MIB
PDF_PAGE_SECONDS = 30


def check_size(size: int, limit: int) -> None:
    if size > limit:
        raise FormatError(f"it is larger than the limit of {limit // MIB:,} MiB; split it")


def check_compression(packed: int, unpacked: int) -> None:
    if unpacked > max(SMALL, COMPRESSION_RATIO * packed):
        raise FormatError(
            f"it unpacks to more than the limit of {COMPRESSION_RATIO} times its size; "
            "if you trust it, unpack it or save it as text"
        )


def too_long(what: str) -> FormatError:
    return FormatError(f"{what} is longer than the limit of {ROW:,} characters; split it")


def too_deep(language: str) -> FormatError:
    return FormatError(
        f"its {language} is nested too deeply, past the limit of {NESTING} levels; flatten it"
    )
