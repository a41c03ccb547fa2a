"""Defines the interface that Delta and Iceberg tables both implement."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

from lorakiln.formats.errors import FormatError
from lorakiln.formats.tables.columns import Columns
from lorakiln.formats.tables.rows import Row
from lorakiln.objects.access import without_secrets
from lorakiln.objects.filesystem import is_outage
from lorakiln.schemas.errors import (
    ConfigError,
    LorakilnError,
    UnavailableError,
    brief,
    install_extra,
)


@dataclass(frozen=True)
class TableVersion:
    number: str
    """Is Delta's version, or the id of Iceberg's snapshot."""
    tag: str
    """Changes whenever the rows may, even if a table that was made anew has the same number."""


class LakehouseTable(Protocol):
    uri: str

    @property
    def version(self) -> TableVersion:
        """Returns the version that `rows` reads, without reading any."""

    def rows(self, columns: Columns) -> Iterator[Row]: ...


@contextmanager
def library_errors(uri: str, extra: str) -> Iterator[None]:
    """Turns whatever a table's library raises into one of our errors."""
    try:
        yield
    except (LorakilnError, FormatError):
        raise
    except ImportError as error:
        raise ConfigError(
            f"the {extra.title()} table {uri} needs {error.name or 'its library'}; "
            f"{install_extra(extra)}, or leave the table out with --exclude"
        ) from None
    except Exception as error:
        message = without_secrets(brief(error))
        if is_outage(error):
            raise UnavailableError(f"can't reach {uri}: {message}") from None
        raise FormatError(f"the {extra.title()} table can't be read: {message}") from None
