"""Turns a preset or a store's recipe, and the overrides on top of it, into one config."""

import difflib
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError

from lorakiln.schemas.config import Ask, Config, Recipe
from lorakiln.schemas.errors import ConfigError
from lorakiln.schemas.trust import marked

PRESETS = {
    "laptop-2": ("laptop",),
    "gpu-2": ("laptop", "laptop-2"),
    "laptop": (),
    "gpu": ("laptop",),
    "paper": ("laptop",),
}
"""Each builds on these others."""
DEFAULT_PRESET = "laptop-2"
GPU_PRESET = "gpu-2"
"""The default's counterpart for a GPU, with which the files in infra/ bake."""
_EXTRA_BODY = "augment.extra_body"
"""Its fields can be set one by one, under any names."""

Overrides = Mapping[str, Any]
"""Overrides are settings as a user writes them: nested, under dotted keys, or both."""
Settings = Overrides | str | os.PathLike[str]
"""Settings are overrides, or the path of a YAML file that holds them."""
Layers = Settings | Sequence[Settings] | None
"""Of several layers of settings, later ones win."""


def resolve(preset: str | None, remembered: Recipe | None, overrides: Layers) -> Config:
    """Returns the run's settings, in which `trust` has marked what only the store names."""
    if preset is None and remembered is not None:
        start: list[Overrides] = [remembered.model_dump()]
    else:
        start = _preset(preset or DEFAULT_PRESET)
    settings = merged([*start, *_listed(overrides)])
    try:
        return marked(Config.model_validate(_nest(_with_extra_body(settings))), merged(overrides))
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
    """Merges the layers into one dict, under dotted keys."""
    settings: dict[str, Any] = {}
    for layer in _listed(layers):
        changes = dict(flatten(layer if isinstance(layer, Mapping) else _read_file(Path(layer))))
        for key, value in changes.items():
            _require_known(key)
            if value != settings.get(key):  # a revision belongs to the model it was given with
                stem = key.removesuffix("model") if key.endswith(".model") else f"{key}_"
                settings.pop(f"{stem}revision", None)
            if key == _EXTRA_BODY:
                settings = {k: each for k, each in settings.items() if not _is_request_field(k)}
            elif _is_request_field(key) and not isinstance(value, str | None):
                changes[key] = json.dumps(value, default=str)  # as `--set` would give it
        settings |= changes
    return settings


def _is_request_field(key: str) -> bool:
    return key.startswith(f"{_EXTRA_BODY}.")


def _with_extra_body(settings: Overrides) -> Overrides:
    """Folds the fields that were set one by one into the object. A value is JSON, or else text."""
    others = {key: value for key, value in settings.items() if not _is_request_field(key)}
    body = _parsed(settings.get(_EXTRA_BODY) or "{}")
    if len(others) == len(settings) or not isinstance(body, dict):
        return others
    for key in filter(_is_request_field, settings):
        *sections, name = key.removeprefix(f"{_EXTRA_BODY}.").split(".")
        level = body
        for section in sections:
            if not isinstance(level.get(section), dict):
                level[section] = {}
            level = level[section]
        level[name] = _parsed(settings[key])
        if level[name] is None:
            del level[name]
    return others | {_EXTRA_BODY: body}


def _parsed(value: Any) -> Any:
    with suppress(TypeError, ValueError):
        return json.loads(value)
    return value


def _listed(layers: Layers) -> Sequence[Settings]:
    if layers is None or isinstance(layers, Mapping | str | os.PathLike):
        return [layers or {}]
    return layers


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
        settings[key.strip()] = None if value in ("", "null") else value
    return settings


def known_keys(section: type[BaseModel] = Config, prefix: str = "") -> Iterator[str]:
    for name, field in section.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from known_keys(field.annotation, f"{prefix}{name}.")
        else:
            yield prefix + name


def every_setting(section: BaseModel) -> dict[str, Any]:
    """Returns the settings under dotted keys, as JSON values."""
    return dict(flatten(section.model_dump(mode="json")))


def _preset(name: str) -> list[Overrides]:
    if name not in PRESETS:
        raise ConfigError(f"unknown preset {name!r}; choose from {', '.join(PRESETS)}")
    paths = (files(__package__) / "presets" / f"{each}.yaml" for each in (*PRESETS[name], name))
    return [yaml.safe_load(path.read_bytes()) for path in paths]


def _require_known(key: str, where: str = "") -> None:
    known = list(known_keys())
    if key not in known and not _is_request_field(key):
        same_name = [other for other in known if other.endswith(f".{key}")]
        nearest = difflib.get_close_matches(key, same_name or known, n=1, cutoff=0)[0]
        raise ConfigError(f"{where}unknown setting {key!r}; did you mean {nearest!r}?")


def flatten(settings: Overrides, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in settings.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", str(value) if isinstance(value, Path) else value


def _nest(settings: Overrides) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for key, value in settings.items():
        *sections, name = key.split(".")
        level = nested
        for section in sections:
            level = level.setdefault(section, {})
        level[name] = value
    return nested
