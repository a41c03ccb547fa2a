"""Guesses whether a table's first row names its columns, from the clues that its format gives."""

from typing import Literal

Header = Literal["sure", "likely", "none"]

LONGEST_NAME = 80  # characters; a longer cell is a value


def guess_header(
    *,
    is_marked: bool = False,
    is_bold: bool = False,
    is_body_bold: bool = False,
    could_name: bool = False,
    has_blank_corner: bool = False,
    is_over_figures: bool = False,
    is_pairs: bool = False,
) -> Header:
    """Returns how sure it is that a row is the header.

    A row that the file marks, or that alone is bold, is one. Any other must hold names and no
    amounts (`could_name`), and is surely one if it leaves its first cell blank or stands over
    figures. Otherwise it is likely, unless the table has two columns (`is_pairs`), which tend to
    be labels and their values.
    """
    if is_marked or (is_bold and not is_body_bold):
        return "sure"
    if not could_name:
        return "none"
    if has_blank_corner or is_over_figures:
        return "sure"
    return "none" if is_pairs else "likely"
