"""Writes the number of a list item or a clause, in the styles that CSS names."""

_ROMAN = {"m": 1000, "cm": 900, "d": 500, "cd": 400, "c": 100, "xc": 90, "l": 50, "xl": 40}
_ROMAN |= {"x": 10, "ix": 9, "v": 5, "iv": 4, "i": 1}
_LATIN = "abcdefghijklmnopqrstuvwxyz"
_GREEK = "".join(chr(code) for code in range(0x3B1, 0x3CA) if code != 0x3C2)  # no final sigma
_ALPHABETS = {"alpha": _LATIN, "latin": _LATIN, "greek": _GREEK}


def numeral(number: int, style: str) -> str | None:
    """Returns the number in a style such as `upper-roman`, or None if the style is unknown."""
    case, _, system = style.partition("-")
    if case == "decimal":
        return f"{number:02}" if system == "leading-zero" else str(number)
    if system != "roman" and system not in _ALPHABETS:
        return None
    if not 0 < number < 4000:
        return str(number)
    text = _roman(number) if system == "roman" else _letters(number, _ALPHABETS[system])
    return text.upper() if case == "upper" else text


def _roman(number: int) -> str:
    text = ""
    for letters, value in _ROMAN.items():
        count, number = divmod(number, value)
        text += letters * count
    return text


def _letters(number: int, alphabet: str) -> str:
    before, last = divmod(number - 1, len(alphabet))
    return (_letters(before, alphabet) if before else "") + alphabet[last]
