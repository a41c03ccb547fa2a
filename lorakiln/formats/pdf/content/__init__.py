"""Reads what a page draws from PDFium: glyphs, shapes and form fields."""
