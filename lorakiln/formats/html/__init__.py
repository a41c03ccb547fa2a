"""Converts web pages to Markdown."""
