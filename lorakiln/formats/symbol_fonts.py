"""Names the signs that Symbol, Wingdings and Webdings draw in place of letters."""

from functools import lru_cache
from typing import Literal

TICK, CROSS = "✓", "✗"
UNCHECKED, TICKED, CHECKED = BOXES = ("☐", "☑", "☒")
PRIVATE_START = 0xF000
"""The private code from which a symbol font repeats the signs that it has at codes 0 to 255."""

# A font, what is typed, what it draws, and the formats that are read so. To add a sign to a format
# changes its text, and so recuts stored passages. In Word, mammoth names all but the checkboxes.
_SIGNS = [
    ("symbol", "bmpDW£³±»°", "βμπΔΩ≤≥±≈°", ("office", "pdf")),
    ("symbol", "adgls-+<=>¹\xb4", "αδγλσ-+<=>≠\xd7", ("pdf",)),
    ("symbol", "®", "→", ("office",)),
    ("webdings", "ar", "✓✗", ("office",)),
    ("wingdings", "þýxo¨", "☑☒☒☐☐", ("docx", "office", "pdf")),
    ("wingdings", "üûq", "✓✗☐", ("office", "pdf")),
    ("wingdings", "r", "☐", ("pdf",)),
    ("wingdings", "àèßáâ", "→→←↑↓", ("office",)),
    ("wingdings 2", "RQST£", "☑☒☒☒☐", ("docx", "office")),
    ("wingdings 2", "PO", "✓✗", ("office",)),
    ("wingdings 2", "*", "☐", ("docx",)),
]


@lru_cache
def signs_of(font: str, kind: Literal["docx", "office", "pdf"]) -> dict[int, str]:
    """Returns a font's signs by their plain and private codes. "office" is Excel and PowerPoint."""
    return {
        start + ord(letter): sign
        for name, typed, drawn, kinds in _SIGNS
        if name == font.lower() and kind in kinds
        for letter, sign in zip(typed, drawn, strict=True)
        for start in (0, PRIVATE_START)
    }
