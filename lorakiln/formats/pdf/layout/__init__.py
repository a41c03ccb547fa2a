"""Arranges the glyphs of one page into lines, columns and tables."""
