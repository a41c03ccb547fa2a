"""Keeps a store from acting for its author, through the settings that reach outside it.

`resolve` marks each such value that only the store names. The mark goes wherever the value does,
to workers too, and the code that would send, import or read refuses it. So whatever doesn't use
the value works as ever, and a bake hands it on to the next snapshot.
"""

import os
import posixpath
import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from lorakiln.schemas.config import Config
from lorakiln.schemas.errors import ConfigError
from lorakiln.schemas.escaping import escaped_line

ALLOW = "LORAKILN_ALLOW"
GUARDED = {
    "ask.endpoint": "would be sent OPENAI_API_KEY, questions and passages",
    "ask.adapter_endpoint": "would be sent VLLM_API_KEY or OPENAI_API_KEY, and questions",
    "augment.endpoint": "would be sent OPENAI_API_KEY and passages",
    "source.converter": "would be imported and run",
    "source.pairs": "would be read into the store",
}


class _Unnamed(str):
    setting: str


def allowed_by_environment() -> list[str]:
    values = [*os.environ.get(ALLOW, "").split(","), os.environ.get("OPENAI_BASE_URL", "")]
    return [value.strip().rstrip("/") for value in values if value.strip()]


def marked(config: Config, given: Mapping[str, Any]) -> Config:
    """Marks the guarded values that neither the `given` settings nor the environment name."""
    for setting in GUARDED.keys() - given.keys():
        name, field = setting.split(".")
        section = getattr(config, name)
        if (value := getattr(section, field)) and value.rstrip("/") not in allowed_by_environment():
            value = _Unnamed(value)
            value.setting = setting
            config = config.model_copy(update={name: section.model_copy(update={field: value})})
    return config


def require_named(value: str | None) -> None:
    """Refuses a setting's value if only the store names it."""
    if isinstance(value, _Unnamed):
        setting, shown = value.setting, escaped_line(value)
        local = ", with a local augment.model," if setting == "augment.endpoint" else ""
        raise ConfigError(
            f"only the store names its {setting}, which {GUARDED[setting]}; if you trust it, pass "
            f"--set {shlex.quote(f'{setting}={shown}')} or list it in {ALLOW}; "
            f"--set {setting}={local} turns it off"
        )


def require_named_or_near(file: str | None, places: Iterable[str | os.PathLike[str]]) -> None:
    """Refuses a file that only the store names, unless it is in or next to one of the places."""
    if file:
        folder = posixpath.dirname(_real(file))
        for place in map(_real, places):
            if folder == posixpath.dirname(place) or f"{folder}/".startswith(f"{place}/"):
                return
        require_named(file)


def _real(location: str | os.PathLike[str]) -> str:
    uri = os.fspath(location).removeprefix("file://")
    return posixpath.normpath(uri) if "://" in uri else os.path.realpath(Path(uri).expanduser())
