"""Turns a preset or a store's recipe, and the overrides on top of it, into one config."""

import difflib
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError

from lorakiln.schemas.config import Ask, Config, Recipe
from lorakiln.schemas.errors import ConfigError
from lorakiln.schemas.trust import marked

PRESETS = ("laptop-3", "teacher", "gpu-teacher", "laptop-2", "gpu-2", "laptop", "gpu", "paper")
DEFAULT_PRESET = "laptop-3"
_EXTRA_BODY = "augment.extra_body"
"""The one setting whose fields can be set one by one, under any names."""
_OF_A_MODEL = ("revision", "query_prompt", "passage_prompt", "windows")
"""These settings go with the model that they were given for."""

Overrides = Mapping[str, Any]
"""Overrides are settings as a user writes them: nested, under dotted keys, or both."""
Settings = Overrides | str | os.PathLike[str]
"""Settings are overrides, or the path of a YAML file that holds them."""
Layers = Settings | Sequence[Settings] | None
"""Of several layers of settings, later ones win."""


def resolve(preset: str | None, remembered: Recipe | None, overrides: Layers) -> Config:
    """Returns the run's settings, in which `trust` has marked what only the store names."""
    if preset is None and remembered is not None:
        start: Overrides = remembered.model_dump()
    else:
        start = _preset(preset or DEFAULT_PRESET)
    given = merged(overrides)
    try:
        return marked(Config.model_validate(_nested(merged([start, given]))), given)
    except ValidationError as error:
        problems = (
            f"{'.'.join(map(str, problem['loc']))}: {problem['msg'].removeprefix('Value error, ')}"
            for problem in error.errors()
        )
        raise ConfigError(f"bad setting {'; '.join(problems).removeprefix(': ')}") from None


def resolve_ask(remembered: Recipe, overrides: Layers) -> Ask:
    """Returns the store's `ask` settings with the overrides, and refuses any other setting."""
    settings = merged(overrides)
    if others := [key for key in settings if not key.startswith("ask.")]:
        raise ConfigError(f"{others[0]} is set by a bake; a question takes only ask.* settings")
    return resolve(None, remembered, settings).ask


def merged(layers: Layers) -> dict[str, Any]:
    """Merges the layers into one dict, under dotted keys, in the order in which they take hold."""
    if layers is None or isinstance(layers, Mapping | str | os.PathLike):
        layers = [layers or {}]
    settings: dict[str, Any] = {}
    for layer in layers:
        changes = dict(flatten(layer if isinstance(layer, Mapping) else _read_file(Path(layer))))
        for key, value in changes.items():
            _require_known(key)
            if value != settings.pop(key, None):
                stem = key.removesuffix("model") if key.endswith(".model") else f"{key}_"
                for name in _OF_A_MODEL:
                    settings.pop(stem + name, None)
        settings |= changes
    return settings


def _read_file(path: Path) -> Overrides:
    try:
        settings = yaml.safe_load(path.read_bytes())
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    except yaml.YAMLError as error:
        raise ConfigError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(settings, dict | None):
        raise ConfigError(f"{path} must hold settings such as `train: {{rank: 4}}`")
    for key, _ in flatten(settings or {}):
        _require_known(key, f"{path}: ")
    return settings or {}


def parse_assignments(assignments: Sequence[str]) -> Overrides:
    """Reads `KEY=VALUE` arguments. Values stay text: validation knows which are numbers."""
    settings: dict[str, str | None] = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise ConfigError(f"--set takes KEY=VALUE, not {assignment!r}")
        settings.pop(key.strip(), None)  # a key that is given again takes the later place
        settings[key.strip()] = None if value in ("", "null") else value
    return settings


def every_setting(section: BaseModel) -> dict[str, Any]:
    """Returns the settings under dotted keys, as JSON values."""
    return dict(flatten(section.model_dump(mode="json")))


def _preset(name: str) -> Overrides:
    if name not in PRESETS:
        raise ConfigError(f"unknown preset {name!r}; choose from {', '.join(PRESETS)}")
    return yaml.safe_load((files(__package__) / "presets" / f"{name}.yaml").read_bytes())


@cache
def known_keys(section: type[BaseModel] = Config) -> tuple[str, ...]:
    keys = []
    for name, field in section.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            keys += [f"{name}.{key}" for key in known_keys(field.annotation)]
        else:
            keys.append(name)
    return tuple(keys)


def _require_known(key: str, where: str = "") -> None:
    if key not in known_keys() and not key.startswith(f"{_EXTRA_BODY}."):
        same_name = [other for other in known_keys() if other.endswith(f".{key}")]
        nearest = difflib.get_close_matches(key, same_name or known_keys(), n=1, cutoff=0)[0]
        raise ConfigError(f"{where}unknown setting {key!r}; did you mean {nearest!r}?")


def flatten(settings: Overrides, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in settings.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", str(value) if isinstance(value, Path) else value


def _nested(settings: Overrides) -> dict[str, Any]:
    """Undoes `flatten`. In the extra body a text may be JSON, and None removes a field."""
    nested: dict[str, Any] = {}
    for key, value in settings.items():
        if key.startswith(_EXTRA_BODY):
            with suppress(TypeError, ValueError):
                value = json.loads(value)
        *sections, name = key.split(".")
        level = nested
        for section in sections:
            if not isinstance(level.get(section), dict):
                level[section] = {}
            level = level[section]
        level[name] = value
        if value is None and key.startswith(_EXTRA_BODY):
            del level[name]
    return nested
