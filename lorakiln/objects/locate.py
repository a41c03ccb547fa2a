"""Finds the back end for a path or URI."""

import os
import re
from pathlib import Path

from lorakiln.objects.access import Access, Role
from lorakiln.objects.base import Objects
from lorakiln.objects.filesystem import FileSystem
from lorakiln.objects.folder import Folder
from lorakiln.schemas.errors import ConfigError

Location = str | os.PathLike[str]

_LOGIN = re.compile(r"://(?:[^/]*@|[^/]*:.*@)")
_NAME_ALONE = re.compile(r"(?:abfss?|az|sftp|ssh)://[\w.$-]+@[^@/]*(?:/|$)")
"""Here a container's or a user's name goes before the host."""
_SIGNED = re.compile(r"(?i)\?.*(?:sig|token|secret|key|password|credential)[\w-]*=")


def locate(location: Location, role: Role = "SOURCE") -> Objects:
    uri = _plain(location)
    if "://" not in uri:
        return Folder(Path(uri))
    if uri.startswith("s3://"):
        from lorakiln.objects.bucket import Bucket  # slow to import, and often not needed

        return Bucket(uri, Access.of(role))
    if role == "STORE":
        raise ConfigError(f"{uri}: only local paths and s3:// URIs can be written to")
    return FileSystem(uri)


def _plain(location: Location) -> str:
    """Returns a local path or a URI, and refuses credentials without repeating them."""
    uri = os.fspath(location).removeprefix("file://")
    if not uri:
        raise ConfigError("a path is empty; give a file, a folder or s3://BUCKET/PREFIX")
    if "://" not in uri:
        return uri
    is_s3 = uri.startswith("s3://")  # whose keys may have any character
    if _LOGIN.search(_NAME_ALONE.sub("", uri)) or _SIGNED.search(uri):
        raise ConfigError("a URI has credentials in it; put them in the environment instead")
    if not is_s3 and "?" in uri:
        raise ConfigError(f"{uri.partition('?')[0]}: leave out the query, which may hold a secret")
    if not is_s3 and ".." in uri.split("/"):  # it would pass for a file beside another source
        raise ConfigError(f"{uri}: write the URI without ..")
    return uri


def reason(error: OSError) -> str:
    """Returns why an operation failed, without the path that the caller names anyway."""
    return error.strerror or str(error) or type(error).__name__


def absolute(location: Location) -> str:
    uri = _plain(location)
    return uri if "://" in uri else str(Path(uri).expanduser().absolute())
