"""Answers questions from a snapshot, for Python, HTTP and eval alike."""
