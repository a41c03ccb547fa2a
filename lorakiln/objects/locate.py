"""Finds the back end for a path or URI."""

import os
from pathlib import Path

from lorakiln.objects.base import Objects
from lorakiln.objects.folder import Folder
from lorakiln.schemas.errors import ConfigError

Location = str | os.PathLike[str]


def locate(location: Location) -> Objects:
    uri = os.fspath(location).removeprefix("file://")
    if not uri:
        raise ConfigError("a path is empty; give a file, a folder or s3://BUCKET/PREFIX")
    if uri.startswith("s3://"):
        from lorakiln.objects.bucket import Bucket  # slow to import, and often not needed

        return Bucket(uri)
    if "://" in uri:
        raise ConfigError(f"{uri}: only local paths and s3:// URIs are supported")
    return Folder(Path(uri))


def reason(error: OSError) -> str:
    """Why an operation on objects failed, without the path that the caller names anyway."""
    return error.strerror or str(error) or type(error).__name__
