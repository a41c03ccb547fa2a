"""How large and how deep an input may be. docs/sources.md states each of these."""

MIB = 2**20

ROW = 32 * MIB
"""Characters in a line of any text, and in a row of a table."""
TEXT = 128 * MIB
"""Bytes of a text, Markdown or HTML file, of a DOCX's XML, and of the text in a PDF."""
BINARY = 1024 * MIB
"""Bytes of a PDF or DOCX, pictures and all."""
TABLE = 256 * 1024 * MIB
"""Bytes of a table, which is never held whole."""
NESTING = 256
PACKING = 200
"""How many times larger unpacking may make a file. Prose packs by 3, and dull XML by 50."""
SMALL = 16 * MIB
"""What unpacks to less is harmless, however well it was packed."""
PDF_MEMORY = 4096 * MIB
PDF_PAGE_SECONDS = 30


def check_size(size: int, limit: int) -> None:
    if size > limit:
        raise ValueError(f"it is larger than the limit of {limit // MIB:,} MiB; split it")


def check_packing(packed: int, unpacked: int) -> None:
    if unpacked > max(SMALL, PACKING * packed):
        raise ValueError(
            f"it unpacks to more than the limit of {PACKING} times its size; "
            "if you trust it, unpack it or save it as text"
        )


def too_long(what: str) -> ValueError:
    return ValueError(f"{what} is longer than the limit of {ROW:,} characters; split it")


def too_deep(language: str) -> ValueError:
    return ValueError(
        f"its {language} is nested too deeply, past the limit of {NESTING} levels; flatten it"
    )
