"""Converts Word documents to Markdown."""
