"""Splits text into words, sentences and segments."""
