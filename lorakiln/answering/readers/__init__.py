"""Answers with a reader: from stored text, or from what an adapter recites."""
