"""Defines a file of a source, and the ids that its documents may get."""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePosixPath

from lorakiln.corpus.lakehouse import folders
from lorakiln.corpus.lakehouse.base import LakehouseTable, TableVersion
from lorakiln.formats.errors import FormatError
from lorakiln.objects.base import Entry, Objects


@dataclass(frozen=True)
class SourceFile:
    objects: Objects
    name: str  # the path below the source, or the name of a source that is one file
    folder: str = ""  # the source's `full_name`, or its folder's
    is_lone: bool = False  # the file is itself the source
    table: LakehouseTable | None = field(default=None, compare=False)
    """A Delta or Iceberg table counts as one file, which has its folder's name."""
    entry: Entry | None = field(default=None, compare=False)
    """Is the file as a listing had it."""

    @property
    def source(self) -> str:
        return f"{self.folder}/{self.name}" if self.is_lone else self.folder

    @property
    def uri(self) -> str:
        return self.table.uri if self.table else f"{self.objects.uri}/{self.name}"

    @cached_property
    def version(self) -> TableVersion | None:
        """Returns a table's version, unless it is damaged, as reading it will say."""
        with suppress(FormatError):
            return self.table.version if self.table else None
        return None

    @cached_property
    def qualifiers(self) -> list[str]:
        """Returns ever longer ends of the file's path: `@a.md`, `@hr/a.md`, `@corp/hr/a.md`."""
        names = [*self.folder.split("/"), self.name]
        return ["@" + "/".join(names[-count:]) for count in range(1, len(names) + 1)]

    def holds(self, name: str) -> bool:
        """Says whether it is a table, and has a file of this name below their source."""
        is_below = self.is_lone or name.startswith(f"{self.name}/")
        return bool(self.table) and is_below and name != self.name and folders.is_own(name)

    def has_sibling(self, name: str) -> bool:
        return bool(self.objects.entry(str(PurePosixPath(self.name).with_name(name))))

    def qualified_ids(self, plain: str) -> list[str]:
        """Returns the other ids that its document with this plain id may get, shortest first."""
        if f"{plain}/".startswith(f"{self.name}/"):  # the name is in it, and tells nothing apart
            return [each + plain.removeprefix(self.name) for each in self.qualifiers[1:]]
        return [f"{each}/{plain}" for each in self.qualifiers]
