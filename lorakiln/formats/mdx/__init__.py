"""Reads MDX, which is Markdown with JSX."""
