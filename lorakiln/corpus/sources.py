"""Lists the files that the sources hold."""

import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from lorakiln.corpus.formats import FORMATS, is_known
from lorakiln.objects.base import STORE_MARKER, Objects
from lorakiln.objects.locate import Location, locate, reason
from lorakiln.schemas.errors import InputError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SourceFile:
    objects: Objects
    name: str
    """Its path below the source, or its name if the source is this one file."""

    @property
    def uri(self) -> str:
        return f"{self.objects.uri}/{self.name}"

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix.lower()


def list_files(sources: Sequence[Location], store: str | None = None) -> list[SourceFile]:
    """Each readable kind of file once. Hidden files and stores are passed over."""
    files: dict[str, SourceFile] = {}
    for source in sources:
        try:
            for file in _files_of(os.fspath(source), store):
                files.setdefault(file.uri, file)
        except OSError as error:
            raise InputError(f"can't list {error.filename or source}: {reason(error)}") from error
    return list(files.values())


def _files_of(source: str, store: str | None) -> Iterator[SourceFile]:
    objects = locate(source)
    if objects.uri == store:
        raise InputError(f"{source} is both a source and the store; give the store its own folder")
    if lone := lone_file(source):
        if not is_known(lone.name):
            raise InputError(f"{source} is of an unknown format; {FORMATS}")
        yield lone
        return
    names = list(objects.names())
    if not names and not os.path.isdir(objects.uri):  # noqa: PTH112 (it may be a URI)
        raise InputError(f"{source}: no such file, folder or prefix")
    stores = [n.removesuffix(STORE_MARKER) for n in names if f"/{n}".endswith(f"/{STORE_MARKER}")]
    for name in names:
        file = SourceFile(objects, name)
        if "/." in f"/{name}" or name.startswith(tuple(stores)):
            continue
        if is_known(name):
            yield file
        else:
            log.warning("skipped %s: %s", file.uri, FORMATS)


def lone_file(source: str) -> SourceFile | None:
    parent, slash, name = source.rpartition("/")
    if not name or parent == "s3:/":
        return None
    file = SourceFile(locate(parent + slash or "."), name)
    return file if file.objects.exists(name) else None
