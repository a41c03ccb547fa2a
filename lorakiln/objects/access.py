"""Reads the S3 settings of the sources and of the store, where they differ from AWS's defaults."""

import os
import re
from dataclasses import dataclass, field, fields
from typing import Literal, Self

from lorakiln.schemas.errors import ConfigError
from lorakiln.schemas.trust import ALLOW, allowed_by_environment

Role = Literal["SOURCE", "STORE"]

_ENCRYPTIONS = ("AES256", "aws:kms", "aws:kms:dsse")


@dataclass(frozen=True)
class Access:
    """Holds S3 settings, each from an environment variable such as LORAKILN_STORE_ENDPOINT_URL."""

    endpoint_url: str | None = None
    region: str | None = None
    profile: str | None = None
    access_key_id: str | None = field(default=None, repr=False)
    secret_access_key: str | None = field(default=None, repr=False)
    session_token: str | None = field(default=None, repr=False)
    sse: str | None = None
    sse_kms_key_id: str | None = None

    @classmethod
    def of(cls, role: Role) -> Self:
        prefix = f"LORAKILN_{role}_"
        access = cls(
            **{f.name: os.environ.get(prefix + f.name.upper()) or None for f in fields(cls)}
        )
        if (access.access_key_id is None) != (access.secret_access_key is None):
            raise ConfigError(
                f"set both {prefix}ACCESS_KEY_ID and {prefix}SECRET_ACCESS_KEY, or neither"
            )
        if access.sse not in (None, *_ENCRYPTIONS):
            raise ConfigError(f"{prefix}SSE must be one of {', '.join(_ENCRYPTIONS)}")
        return access

    @property
    def encryption(self) -> dict[str, str]:
        """Returns the server-side encryption parameters for a write."""
        if self.sse_kms_key_id:
            method = self.sse or "aws:kms"
            return {"ServerSideEncryption": method, "SSEKMSKeyId": self.sse_kms_key_id}
        return {"ServerSideEncryption": self.sse} if self.sse else {}


def without_secrets(message: str) -> str:
    """Returns a library's message without the passwords and query strings of its URLs."""
    return re.sub(r"(?<=://)[^/\s]*:[^/\s]*@|\?[\w-]+=[^\s'\"]*", "", message)


def shared_variables() -> dict[str, str]:
    """Returns the variables that jobs and workers must inherit. None is a secret."""
    names = ("LORAKILN_STORE_SSE", "LORAKILN_STORE_SSE_KMS_KEY_ID")
    values = {name: os.environ.get(name) for name in names}
    values[ALLOW] = ",".join(allowed_by_environment())
    return {name: value for name, value in values.items() if value}
