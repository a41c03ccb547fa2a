"""Knows English words. It stands apart, since the GPU check must run without its library."""

from functools import cache

from spellchecker import SpellChecker


@cache
def dictionary() -> dict[str, int]:
    """Maps English words, and many names, to how often they are used."""
    return SpellChecker().word_frequency.dictionary
