"""Readers answer a question from the text of its hits."""
