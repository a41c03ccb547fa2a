"""Text without the differences that nobody sees."""

import unicodedata


def normalized(text: str) -> str:
    """What an editor or a system changes unasked must not retrain anything."""
    lines = unicodedata.normalize("NFC", text).replace("\r\n", "\n").replace("\r", "\n").split("\n")
    return "\n".join(line.rstrip() for line in lines).strip()


def one_line(text: str) -> str:
    return " ".join(normalized(text).split())
