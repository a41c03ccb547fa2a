"""Converts PDFs to Markdown."""
