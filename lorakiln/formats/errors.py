"""Defines what a reader raises. Any other exception is a parser's own, and not meant for users."""


class FormatError(ValueError):
    """Says why a file or a row can't be read, and how to mend it. The caller names the file."""


class NoRowsError(FormatError):
    """Marks a valid file that is not a table of documents, and is skipped with a warning."""
