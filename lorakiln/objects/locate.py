"""Finds the back end for a path or URI."""

import os
import re
from pathlib import Path

from lorakiln.objects.access import Access, Role
from lorakiln.objects.base import Objects
from lorakiln.objects.folder import Folder
from lorakiln.schemas.errors import ConfigError

Location = str | os.PathLike[str]


def locate(location: Location, role: Role = "SOURCE") -> Objects:
    uri = _plain(location)
    if uri.startswith("s3://"):
        from lorakiln.objects.bucket import Bucket  # slow to import, and often not needed

        return Bucket(uri, Access.of(role))
    return Folder(Path(uri))


def _plain(location: Location) -> str:
    """Returns a local path or an s3:// URI, and refuses credentials without repeating them."""
    uri = os.fspath(location).removeprefix("file://")
    scheme, is_uri, rest = uri.partition("://")
    if not uri:
        raise ConfigError("a path is empty; give a file, a folder or s3://BUCKET/PREFIX")
    if is_uri and re.match(r"[^/]*@|[^/]*:.*@", rest):
        raise ConfigError("a URI has credentials in it; put them in the environment instead")
    if is_uri and scheme != "s3":
        raise ConfigError(f"{uri.partition('?')[0]}: only local paths and s3:// URIs are supported")
    return uri


def reason(error: OSError) -> str:
    """Returns why an operation failed, without the path that the caller names anyway."""
    return error.strerror or str(error) or type(error).__name__


def absolute(location: Location) -> str:
    uri = _plain(location)
    return uri if "://" in uri else str(Path(uri).expanduser().absolute())
